"""Takes square roots off the divider where an inner loop would wait for it.

`pk_newton_sqrt` uses the multipliers, and gives the same bits as the instruction.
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


def relieve_divider(wide: Body, width: int) -> Body:
    def change(loop: Statement) -> Iterable[Statement]:
        if not isinstance(loop, For) or has_loops(loop.body):
            return [loop]
        plain = [each for each in loop.body if not isinstance(each, If)]
        exprs = [expr for each in plain for expr in walk.subexpressions(*walk.operands(each))]
        calls = [each for each in exprs if isinstance(each, Call) and each.wide]
        slow = [each for each in calls if each.op.name in _ON_THE_DIVIDER]
        divider = sum(_ON_THE_DIVIDER[each.op.name][each.dtype.itemsize] for each in slow)
        others = sum(each.op.cost for each in calls if each not in slow and each.op.name != "splat")
        others /= 2
        chosen: set[Expr] = set()
        for root in slow:
            is_whole_register = root.dtype.itemsize * width == 64
            if root.op.name == "sqrt" and is_whole_register and others + _NEWTON_CYCLES < divider:
                chosen.add(root)
                divider -= _ON_THE_DIVIDER["sqrt"][root.dtype.itemsize]
                others += _NEWTON_CYCLES

        def replaced(expr: Expr) -> Expr:
            if not isinstance(expr, Call):
                return expr
            op = PRIMITIVES["newton_sqrt"] if expr in chosen else expr.op
            return dataclasses.replace(expr, op=op, args=tuple(map(replaced, expr.args)))

        body = tuple(walk.map_operands(each, replaced) for each in loop.body)
        return [dataclasses.replace(loop, body=body) if chosen else loop]

    return walk.rewrite(wide, change)
