"""Loop idiom recognition, for the loop that clears an integer's bits one by one to count them.

while v: v &= v - 1; count += 1      ->      count += bit_count(v); v = 0
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

from pkport.analysis.variables import temporaries
from pkport.dtypes import as_dtype, uint8
from pkport.ir import build, walk
from pkport.ir.build import call, cast, const
from pkport.ir.nodes import Assign, Body, Exit, Expr, If, Loop, Statement, Var

_LONGEST_IDIOM = 8  # statements
_GOES_ON = "not_equal", "greater"


def replace_bit_counts(body: Body, keep: Collection[Var]) -> Body:
    if not walk.contains(body, Loop):
        return body
    local = temporaries(body, keep)
    return walk.rewrite_kind(body, Loop, lambda loop: _counted(loop, local) or (loop,))


def _counted(loop: Loop, local: Collection[Var]) -> Iterable[Statement] | None:
    match loop.body:
        case (If(test, (Exit() as leave,), ()), *steps) if len(steps) <= _LONGEST_IDIOM:
            values: dict[Var, Expr] = {}
        case _:
            return None
    for step in steps:
        if not isinstance(step, Assign):
            return None
        values[step.target] = walk.substitute(step.value, values)
    carried = {var: value for var, value in values.items() if var not in local}
    if len(carried) != 2 or not all(var.dtype.is_integer for var in carried):
        return None
    for bits, count in [*carried], [*carried][::-1]:
        zero, less_one = const(0, bits.dtype), call("subtract", bits, const(1, bits.dtype))
        tests = {name: build.invert(build.compare(name, bits, zero)) for name in _GOES_ON}
        if (
            test in tests.values()
            and carried[bits]
            in (call("bitwise_and", bits, less_one), call("bitwise_and", less_one, bits))
            and carried[count] == call("add", count, const(1, count.dtype))
        ):
            left = call("max", bits, zero) if test == tests["greater"] else bits
            unsigned = cast(left, as_dtype(f"u{bits.dtype.itemsize}"))
            ones = cast(call("bitwise_count", unsigned, dtype=uint8), count.dtype)
            new = (
                Assign(count, call("add", count, ones)),
                Assign(bits, call("subtract", bits, left)),
            )
            return *(dataclasses.replace(step, position=loop.position) for step in new), leave
    return None
