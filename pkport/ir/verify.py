"""Checks that a kernel obeys the IR's rules, so that a front end's mistake never reaches C++."""

from __future__ import annotations

from pkport.dtypes import bool_, int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.printer import format_body


class InvalidKernelError(ValueError):
    pass


def verify(kernel: ir.Kernel) -> None:
    body = kernel.setup + kernel.body + kernel.finish
    inputs = {*kernel.indexes, *kernel.spans, *kernel.parameters}
    defined = inputs | walk.assigned(body)
    defined.update(kernel.totals, [kernel.team.rank] if kernel.team else [])
    if walk.exits(body):
        raise InvalidKernelError(f"{kernel.name}: an exit is outside its block")
    for statement in walk.statements(body):
        problem = _type_problem(statement)
        if walk.target(statement) in inputs:
            problem = "assigns to a parameter"
        elif not walk.reads(statement) <= defined:
            problem = "reads a variable that nothing sets"
        elif (
            isinstance(statement, ir.Load | ir.Store | ir.Atomic)
            and statement.array.storage is ir.Storage.PARAMETER
            and statement.array not in inputs
        ):
            problem = "uses an array that is no parameter"
        if problem:
            raise InvalidKernelError(f"{kernel.name}: `{format_body((statement,))}` {problem}")


def _type_problem(statement: ir.Statement) -> str | None:
    for expr in walk.calls(statement):
        if not expr.op.takes(expr.args[0].dtype):
            return f"applies {expr.op.name} to {expr.args[0].dtype}"
        alike = expr.args[expr.op.name == "select" :]
        may_mix = expr.op.name in ("ldexp", "whole_power") or expr.op.external
        if not may_mix and any(arg.dtype is not alike[0].dtype for arg in alike):
            return f"mixes types in {expr.op.name}"
    pairs = []
    match statement:
        case ir.Assign(target, value):
            pairs = [(value, target.dtype)]
        case ir.Index(target):
            pairs = [(target, int64)]
        case ir.Check(condition) | ir.If(condition):
            pairs = [(condition, bool_)]
        case ir.For(target, start, stop, step):
            pairs = [(bound, int64) for bound in (target, start, stop, step)]
        case ir.Load(value, array) | ir.Store(array, _, value):
            pairs = [(value, array.dtype)]
        case ir.Atomic(array=array, operands=operands):
            pairs = [] if statement.is_implied else [(operand, array.dtype) for operand in operands]
    if isinstance(statement, ir.Load | ir.Store | ir.Atomic):
        if len(statement.index) != statement.array.rank:
            return "has the wrong number of indexes"
        pairs += [(index, int64) for index in statement.index]
    for operand, expected in pairs:
        if operand.dtype is not expected:
            return f"has {operand.dtype} where {expected} belongs"
    return None
