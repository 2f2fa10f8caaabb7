"""A plan as C++ for the CPU: functions over one tile, with the ABI of bindings/abi.hpp."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pkport.codegen import prelude
from pkport.codegen.expressions import ExpressionPrinter
from pkport.codegen.names import element_type, scalar_type
from pkport.codegen.source import Source, accumulator_fields, render, setup_text
from pkport.codegen.statements import StatementPrinter
from pkport.ir import layout
from pkport.ir.analysis import cost, synchronises, written_arrays
from pkport.ir.nodes import Array, Kernel, Pattern, Var
from pkport.transforms.lower import Pass, Plan
from pkport.transforms.schedule import LOGICAL_LANES, Target

_PRELUDE = prelude.Prelude(lambda: prelude.read("prelude.h") + prelude.read("lanes.h"))
_SHORT_BODY = 24  # additions; worth unrolling so that every partial sum stays in a register


def generate(plan: Plan, target: Target, *, first_report: int = 0) -> Source:
    kernel = plan.kernel
    expr = ExpressionPrinter(target)
    printer = StatementPrinter(expr, first_report, synchronises=synchronises(kernel.body))
    indexes = [expr(index) for index in kernel.indexes]
    offsets = layout.word_offsets(kernel)
    written = written_arrays(kernel.body)
    arrays = [
        {
            "name": expr.name(array),
            "type": ("" if array in written else "const ") + element_type(array.dtype) + "*",
            "word": offsets[array],
        }
        for array in kernel.parameters
        if isinstance(array, Array)
    ]
    inputs = list(_inputs(kernel, expr))
    functions = [
        _pass("pk_run", plan.run, plan, printer, plan.in_order or kernel.pattern is Pattern.SCAN)
    ]
    if plan.sum:
        functions.append(_pass("pk_sum", plan.sum, plan, printer, False))
    code = render(
        "host.cpp.jinja",
        arrays=arrays,
        restrict="" if kernel.overlap or printer.synchronises else "__restrict ",
        inputs="\n".join(inputs),
        axes=[(indexes[axis], axis) for axis in plan.schedule.order],
        functions=functions,
        setup=setup_text(kernel, printer),
        acc=accumulator_fields(kernel, expr),
        lanes=LOGICAL_LANES,
    )
    helpers = "\n\n".join(expr.helpers.values())
    types = "\n".join([prelude.INTEGERS, *expr.types.values()])
    parts = types, _PRELUDE.needed_by(helpers + code), helpers, code
    return Source("\n\n".join(filter(None, parts)) + "\n", printer.reports)


def _inputs(kernel: Kernel, expr: ExpressionPrinter) -> Iterator[str]:
    for each, offset in layout.word_offsets(kernel).items():
        if isinstance(each, Var):
            kind = scalar_type(each.dtype)
            yield f"const {kind} {expr(each)} = *(const {kind}*)(pk_words + {offset});"
            continue
        for axis in range(each.rank):
            fields = [f"{expr.extent(each, axis)} = pk_words[{layout.extent_word(offset, axis)}]"]
            if axis != each.unit_axis:
                fields.append(
                    f"{expr.stride(each, axis)} = pk_words[{layout.stride_word(offset, axis)}]"
                )
            yield f"const i64 {', '.join(fields)};"


def _pass(
    name: str, run: Pass, plan: Plan, printer: StatementPrinter, is_running: bool
) -> dict[str, Any]:
    """With `is_running`, items see the total so far, and not a partial sum."""
    accumulator = plan.kernel.accumulator
    outer = [accumulator.var] if accumulator else []
    is_exact = accumulator is not None and accumulator.var.dtype.kind in "biu"
    found: dict[str, Any] = {
        "name": name,
        "scalar": printer.text(run.scalar, outer=outer),
        "wide": None,
        "width": run.width,
        # An exact sum is the same in any order, so it needs the lanes only as a place for vectors.
        "interleaves": accumulator and not is_running and (run.wide or not is_exact),
    }
    if run.wide:
        twin = run.wide.accumulator
        found["wide"] = printer.text(run.wide.body, outer=[twin] if twin else [], width=run.width)
        found["unroll"] = LOGICAL_LANES // run.width if cost(run.item) < _SHORT_BODY else 1
        if twin:
            found |= {"twin": printer.expr(twin), "twin_type": printer.expr.type(twin.dtype, True)}
    return found
