"""A plan as C++ for the CPU: functions over one tile, with the ABI of bindings/abi.hpp."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pkport.analysis.cost import cost, has_loops
from pkport.analysis.effects import synchronises, written_arrays
from pkport.backends.cpu.loops.partition_bounds import FIRST, REACH
from pkport.backends.cpu.loops.register_tiling import RegisterTile
from pkport.backends.cpu.lowered_kernel import CpuLoop, LoweredCpuKernel
from pkport.backends.cpu.memory.streaming import IS_LARGE, NEXT_TURN
from pkport.backends.cpu.team_codegen import MemberPrinter
from pkport.backends.cpu.vectorize.cost_model import LOGICAL_LANES
from pkport.backends.printer import prelude
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.backends.printer.source import Source, accumulator_fields, render, scratch_pools
from pkport.backends.vector_target import VectorTarget
from pkport.dtypes import bool_, int64, uint8
from pkport.ir import layout
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array, Call, Expr, Extent, Kernel, Pattern, Var
from pkport.transforms.nested_launches import team_barriers

_PRELUDE = prelude.Prelude(lambda: "".join(map(prelude.read, ("prelude.h", "lanes.h", "tiles.h"))))
_SHORT_BODY = 24  # additions; worth unrolling so that every partial sum stays in a register


class _HostExpressions(ExpressionPrinter):
    def _print(self, expr: Expr) -> tuple[str, bool]:
        match expr:
            case Call(op, (a,)) if op.name == "convert" and a.dtype.kind == "f":
                if expr.dtype is int64 and not expr.wide:
                    return f"pk_to_i64({self(a)})", True
            case Call(op, (a, Var() | Extent() as b)) if op.name == "remainder":
                if expr.dtype is int64 and not expr.wide:
                    return f"pk_wrapped({self(a)}, {self(b)})", True
        text, is_tight = super()._print(expr)
        if isinstance(expr, Call) and expr.op.name == "convert":
            if expr.args[0].dtype.kind == "f" and expr.dtype.is_integer:
                return f"pk_truncated({text})", True
        return text, is_tight


@deep_trees()
def generate(plan: LoweredCpuKernel, target: VectorTarget, *, first_report: int = 0) -> Source:
    kernel = plan.kernel
    expr = _HostExpressions(target)
    printer = MemberPrinter(expr, first_report, synchronises=synchronises(kernel.body))
    indexes = [expr(index) for index in kernel.indexes]
    offsets = layout.word_offsets(kernel)
    written = written_arrays(kernel.body + kernel.finish)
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
    launch = list(_facts_of_the_launch(plan, expr))
    functions = [
        _pass("pk_run", plan.run, plan, printer, plan.in_order or kernel.pattern is Pattern.SCAN)
    ]
    if plan.sum:
        functions.append(_pass("pk_sum", plan.sum, plan, printer, False))
    group = plan.group and _group(plan.group, plan, printer)
    if (acc := accumulator_fields(kernel, printer)) and (total := kernel.accumulator):
        acc |= {"join": printer.join_text(total), "needs_inputs": total.keeps_order}
    code = render(
        "host.cpp.jinja",
        arrays=arrays,
        restrict="" if kernel.overlap or printer.synchronises else "__restrict ",
        inputs="\n".join(inputs),
        launch=launch,
        is_large=plan.schedule.stream != "never" and expr(IS_LARGE),
        group=group,
        split=plan.schedule.split,
        unroll=1 if has_loops(plan.run.item) else plan.schedule.unroll,
        axes=[(indexes[axis], axis) for axis in plan.schedule.order],
        functions=functions,
        setup=printer.text(kernel.setup, outer=kernel.totals),
        finish=printer.text(kernel.finish, outer=kernel.totals),
        acc=acc,
        scratch=scratch_pools(kernel, expr),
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


def _facts_of_the_launch(plan: LoweredCpuKernel, expr: ExpressionPrinter) -> Iterator[str]:
    if plan.schedule.stream != "never":
        yield f"const bool {expr(IS_LARGE)} = pk_caller->is_large;"
        if plan.sum:
            yield f"const i64 {expr(NEXT_TURN)} = pk_caller->next_turn;"
    for bit, entry in enumerate(plan.ownable):
        yield f"const bool {expr(entry.is_own)} = pk_caller->own_bins >> {bit} & 1;"


def _group(group: RegisterTile, plan: LoweredCpuKernel, printer: MemberPrinter) -> dict[str, Any]:
    expr, corners = printer.expr, group.corners
    expr.lane_bytes = group.lane_bytes
    sizes, inner = plan.schedule.group, plan.schedule.order[-1]
    packs = [
        {
            "name": expr.name(pack.array),
            "type": element_type(pack.array.dtype),
            "axis": pack.axis,
            "lengths": [expr(each) for each in pack.lengths],
            "copy": printer.text(pack.copy),
        }
        for pack in group.packs
    ]
    return {
        "sizes": sizes,
        "whole": [1 if group.is_masked and k == inner else size for k, size in enumerate(sizes)],
        "packs": packs,
        "body": printer.text(group.body, width=group.width),
        **{name: list(map(expr, getattr(corners, name))) for name in ("begin", "end", "first")},
    }


def _pass(
    name: str, run: CpuLoop, plan: LoweredCpuKernel, printer: MemberPrinter, is_running: bool
) -> dict[str, Any]:
    """With `is_running`, items see the total so far, and not a partial sum."""
    kernel, expr = plan.kernel, printer.expr
    total, has_barriers = kernel.accumulator, kernel.team and team_barriers(run.scalar)
    is_running = is_running or bool(total and total.keeps_order)
    expr.lane_bytes = 8
    found: dict[str, Any] = {
        "name": name,
        "scalar": printer.members_text(run.scalar, kernel.team, kernel.totals)
        if kernel.team and has_barriers
        else printer.text(run.scalar, outer=kernel.totals),
        "wide": None,
        "stretch": None,
        "late": None,
        "step": run.width * (plan.schedule.jam[plan.schedule.order[-1]] if total else 1),
        "leader": run.leader and printer.address(run.leader),
        # An exact sum is the same in any order, so it needs the lanes only as a place for vectors.
        "interleaves": total and not is_running and (run.wide or not total.is_exact),
    }
    if run.wide:
        expr.lane_bytes = run.lane_bytes
        if run.stretch:
            found["stretch"] = printer.shared_text(run.stretch, run.width)
            found |= {"first": expr(FIRST), "reach": expr(REACH)}
        kept = run.late.variables if run.late else ()
        found["wide"] = printer.text(run.wide.body, outer=run.wide.totals + kept, width=run.width)
        if run.late:
            found["kept"] = [f"{expr.type(var.dtype, var.wide)} {expr(var)}{{}};" for var in kept]
            found["late"] = printer.text(run.late.last, width=run.width)
        found["unroll"] = LOGICAL_LANES // found["step"] if cost(run.item) < _SHORT_BODY else 1
        count = len(kernel.totals)
        found["twins"] = [
            _twin(twin, f"pk_sums{k % count} + pk_lane + {k // count * run.width}", expr)
            for k, twin in enumerate(run.wide.totals)
        ]
    return found


def _twin(var: Var, place: str, expr: ExpressionPrinter) -> dict[str, str]:
    """Moves a vector of partial sums. Bools are bytes in memory, and masks in a vector."""
    stored = expr.type(uint8 if var.dtype is bool_ else var.dtype, True)
    loaded, value = f"pk_load<{stored}>({place})", expr(var)
    if var.dtype is bool_:
        loaded, value = (
            expr.as_mask(f"{loaded} != 0"),
            f"__builtin_convertvector({value} & 1, {stored})",
        )
    return {"load": f"auto {expr(var)} = {loaded};", "store": f"pk_store({place}, {value});"}
