"""Prints a lowered kernel as C++ functions over one tile, with the ABI of bindings/abi.hpp."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pkport.analysis.cost import cost, has_loops
from pkport.analysis.effects import loaded_arrays, synchronises, team_barriers, written_arrays
from pkport.backends.cpu.dialect import CPU_DIALECT, CpuExpressions
from pkport.backends.cpu.gather_codegen import GatherPrinter
from pkport.backends.cpu.loops.collapse_axes import collapsible_strides
from pkport.backends.cpu.loops.partition_loops import REACH
from pkport.backends.cpu.lowered_kernel import CpuLoop, LoweredCpuKernel
from pkport.backends.cpu.memory.streaming import IS_LARGE, NEXT_TURN
from pkport.backends.cpu.team_codegen import MemberPrinter
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.cost_model import LOGICAL_LANES
from pkport.backends.printer.dialect import INTEGERS
from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.backends.printer.source import Source, accumulator_fields, scratch_pools
from pkport.dtypes import bool_
from pkport.ir import layout, walk
from pkport.ir.build import TRUE
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array, Atomic, Body, Kernel, Pattern, Storage, Var

_SHORT_BODY = 24  # additions; worth unrolling so that every partial sum stays in a register


class _Printer(MemberPrinter, GatherPrinter):
    """Prints every kind of statement that the CPU's passes make."""


@deep_trees()
def generate(lowered: LoweredCpuKernel, target: VectorTarget, *, first_report: int = 0) -> Source:
    kernel = lowered.kernel
    expr = CpuExpressions(target)
    printer = _Printer(expr, first_report, synchronises=synchronises(kernel.body))
    indexes = [expr(index) for index in kernel.indexes]
    offsets = layout.word_offsets(kernel)
    written = written_arrays(kernel.body + kernel.finish)
    arrays = [
        {
            "name": expr(array),
            "type": ("" if array in written else "const ")
            + ("char" if array.is_packed else element_type(array.dtype))
            + "*",
            "word": offsets[array],
        }
        for array in kernel.parameters
        if isinstance(array, Array)
    ]
    inputs = list(_inputs(lowered, expr))
    launch = list(_launch_flags(lowered, expr))
    is_running = lowered.in_order or kernel.pattern is Pattern.SCAN
    functions = [_loop_fields("pk_run", lowered.run, lowered, printer, is_running)]
    if lowered.sum:
        functions.append(_loop_fields("pk_sum", lowered.sum, lowered, printer, False))
    if lowered.group:
        expr.lane_bytes = lowered.group.lane_bytes
    if (acc := accumulator_fields(kernel, expr)) and (total := kernel.accumulator):
        acc |= {"join": printer.join_text(total), "needs_inputs": total.keeps_order}
    code = CPU_DIALECT.render(
        "host.cpp.jinja",
        printer=printer,
        expr=expr,
        arrays=arrays,
        restrict="" if kernel.overlap or printer.synchronises else "__restrict ",
        inputs="\n".join(inputs),
        launch=launch,
        is_large=lowered.schedule.stream != "never" and expr(IS_LARGE),
        group=lowered.group,
        collapsible=[
            layout.stride_word(offsets[array], axis)
            for array, axis in collapsible_strides(kernel, lowered.run.item, lowered.schedule)
        ],
        sizes=lowered.schedule.group,
        reach=REACH,
        split=lowered.schedule.split,
        unroll=1 if has_loops(lowered.run.item) else lowered.schedule.unroll,
        axes=[(indexes[axis], axis) for axis in lowered.schedule.order],
        functions=functions,
        setup=printer.text(kernel.setup, outer=kernel.totals),
        finish=printer.text(kernel.finish, outer=kernel.totals),
        acc=acc,
        scratch=scratch_pools(kernel, expr),
        lanes=LOGICAL_LANES,
    )
    helpers = "\n\n".join(expr.helpers.values())
    types = "\n".join([INTEGERS, *expr.types.values()])
    parts = types, CPU_DIALECT.prelude(helpers + code), helpers, code
    return Source("\n\n".join(filter(None, parts)) + "\n", printer.reports)


def _inputs(lowered: LoweredCpuKernel, expr: CpuExpressions) -> Iterator[str]:
    """Unpacks the scalars, extents and strides from the core's words."""
    kernel, binned = lowered.kernel, {entry.array for entry in lowered.ownable}
    for value, offset in layout.word_offsets(kernel).items():
        if isinstance(value, Var):
            kind = scalar_type(value.dtype)
            yield f"const {kind} {expr(value)} = *(const {kind}*)(pk_words + {offset});"
            continue
        known = () if value in binned else kernel.dense_strides(value)  # bins have their own
        for axis in range(value.rank):
            texts = [f"{expr.extent(value, axis)} = pk_words[{layout.extent_word(offset, axis)}]"]
            if axis != value.unit_axis:
                stride = (known and known[axis]) or f"pk_words[{layout.stride_word(offset, axis)}]"
                texts.append(f"{expr.stride(value, axis)} = {stride}")
            yield f"const i64 {', '.join(texts)};"


def _launch_flags(lowered: LoweredCpuKernel, expr: CpuExpressions) -> Iterator[str]:
    if lowered.schedule.stream != "never":
        yield f"const bool {expr(IS_LARGE)} = pk_caller->is_large;"
        if lowered.sum:
            yield f"const i64 {expr(NEXT_TURN)} = pk_caller->next_turn;"
    for bit, entry in enumerate(lowered.ownable):
        yield f"const bool {expr(entry.is_own)} = pk_caller->own_bins >> {bit} & 1;"


def _loop_fields(
    name: str, run: CpuLoop, lowered: LoweredCpuKernel, printer: MemberPrinter, is_running: bool
) -> dict[str, Any]:
    """With `is_running`, items see the total so far, and not a partial sum."""
    kernel, expr = lowered.kernel, printer.expr
    total, has_barriers = kernel.accumulator, kernel.team and team_barriers(run.scalar)
    is_running = is_running or bool(total and total.keeps_order)
    expr.lane_bytes = 8
    fields: dict[str, Any] = {
        "name": name,
        "scalar": printer.members_text(run.scalar, kernel.team, kernel.totals)
        if kernel.team and has_barriers
        else printer.text(run.scalar, outer=kernel.totals),
        "wide": None,
        "stretch": None,
        "may_rerun": _is_idempotent(kernel, run.item),
        "fits": "" if run.fits_lanes == TRUE else expr.operand(run.fits_lanes),
        "late": None,
        "step": run.width * (lowered.schedule.jam[lowered.schedule.order[-1]] if total else 1),
        "leader": run.leader and printer.address(run.leader),
        # An exact sum is the same in any order, so it needs the lanes only as a place for vectors.
        "interleaves": total and not is_running and (run.wide or not total.is_exact),
    }
    if run.wide:
        expr.lane_bytes = run.lane_bytes
        if run.stretch:
            fields["stretch"] = printer.shared_text(run.stretch, run.width)
        kept = run.late.variables if run.late else ()
        fields["wide"] = printer.text(run.wide.body, outer=run.wide.totals + kept, width=run.width)
        if run.late:
            fields["kept"] = list(map(expr.declaration, kept))
            fields["late"] = printer.text(run.late.last, width=run.width)
        fields["unroll"] = LOGICAL_LANES // fields["step"] if cost(run.item) < _SHORT_BODY else 1
        count = len(kernel.totals)
        fields["partial_sums"] = [
            _partial_sums(var, f"pk_sums{k % count} + pk_lane + {k // count * run.width}", expr)
            for k, var in enumerate(run.wide.totals)
        ]
    return fields


def _is_idempotent(kernel: Kernel, item: Body) -> bool:
    """Whether an item that runs twice leaves what it would have left."""
    updated = written_arrays(item) & loaded_arrays(item)
    is_plain = kernel.pattern is Pattern.FOR and not (kernel.overlap or walk.contains(item, Atomic))
    return is_plain and all(array.storage is Storage.LIST for array in updated)


def _partial_sums(var: Var, place: str, expr: CpuExpressions) -> dict[str, str]:
    """The statements that load and store a vector of partial sums."""
    stored = expr.stored_type(var.dtype)
    loaded, value = f"pk_load<{stored}>({place})", expr(var)
    if var.dtype is bool_:
        loaded = expr.as_mask(f"{loaded} != 0")
        value = f"__builtin_convertvector({value} & 1, {stored})"
    return {"load": f"auto {expr(var)} = {loaded};", "store": f"pk_store({place}, {value});"}
