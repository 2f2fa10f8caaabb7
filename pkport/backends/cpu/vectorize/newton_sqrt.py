"""Takes square roots off the divider where an inner loop would wait for it.

`pk_newton_sqrt` uses the multipliers, and gives the same bits as the instruction.

    for j in range(n): s += m[j] / sqrt(r)      ->      ... s += m[j] / pk_newton_sqrt(r)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pkport.analysis.cost import has_loops
from pkport.ir import walk
from pkport.ir.nodes import Body, Call, Expr, For, If, Statement
from pkport.ir.primitives import PRIMITIVES

# Cycles for a 512-bit register on Intel's cores, by the size of an element.
_ON_THE_DIVIDER = {"sqrt": {8: 19, 4: 12}, "divide": {8: 16, 4: 11}}
_NEWTON_CYCLES = 8


def use_newton_sqrt(wide: Body, width: int) -> Body:
    def change(loop: For) -> Iterable[Statement]:
        if has_loops(loop.body):
            return [loop]
        plain = (statement for statement in loop.body if not isinstance(statement, If))
        calls = [expr for statement in plain for expr in walk.calls(statement) if expr.wide]
        slow = [expr for expr in calls if expr.op.name in _ON_THE_DIVIDER]
        divider = sum(_ON_THE_DIVIDER[expr.op.name][expr.dtype.itemsize] for expr in slow)
        others = sum(expr.op.cost for expr in calls if expr not in slow and expr.op.name != "splat")
        others /= 2
        chosen: set[Expr] = set()
        for root in slow:
            is_whole_register = root.dtype.itemsize * width == 64
            if root.op.name == "sqrt" and is_whole_register and others + _NEWTON_CYCLES < divider:
                chosen.add(root)
                divider -= _ON_THE_DIVIDER["sqrt"][root.dtype.itemsize]
                others += _NEWTON_CYCLES

        def replace_roots(expr: Expr) -> Expr:
            if not isinstance(expr, Call):
                return expr
            op = PRIMITIVES["newton_sqrt"] if expr in chosen else expr.op
            return dataclasses.replace(expr, op=op, args=tuple(map(replace_roots, expr.args)))

        body = tuple(walk.map_operands(statement, replace_roots) for statement in loop.body)
        return [dataclasses.replace(loop, body=body) if chosen else loop]

    return walk.rewrite_kind(wide, For, change)
