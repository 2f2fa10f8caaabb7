"""A plan as CUDA C++: one kernel, whose parameters are the words of bindings/cuda/launch.cpp."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from pkport.analysis.effects import synchronises, written_arrays
from pkport.backends.cuda.dialect import CudaExpressions, CudaStatements, in_cuda_words
from pkport.backends.gpu.lower import GpuLoop, LoweredGpuKernel
from pkport.backends.printer import prelude
from pkport.backends.printer.identifiers import Names, element_type, scalar_type
from pkport.backends.printer.source import Source, accumulator_fields, render, scratch_pools
from pkport.errors import TranslationError
from pkport.ir import layout
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Kernel, Pattern, Var
from pkport.transforms.nested_launches import team_barriers

_MOST_WORDS = 4096 // 8  # what every driver accepts
_OWN_WORDS = 14


def prelude_text() -> str:
    own = "cuda.h", "cuda_complex.h", "cuda_replay.h"
    return in_cuda_words(prelude.read("prelude.h")) + "".join(map(prelude.read, own))


PRELUDE = prelude.Prelude(prelude_text)


def kernel_name(kernel: Kernel) -> str:
    """The symbol, which is what a GPU profiler shows."""
    return f"pk_kernel_{Names().fresh(kernel.name)}"


def generate(
    plan: LoweredGpuKernel, *, is_narrow: bool = True, counters: Collection[int] = ()
) -> Source:
    """`is_narrow` says that every offset into an array, and the count of items, fits in 31 bits.

    `counters` are the words that hold the address of a replay's `pk_counter`, in place of a number.
    """
    own = kernel_code(plan, is_narrow=is_narrow, counters=counters, is_virtual=False)
    text = "\n\n".join((prelude.INTEGERS, PRELUDE.needed_by(own.text), own.text))
    return Source(f"{text}\n", own.reports)


@deep_trees()
def kernel_code(
    plan: LoweredGpuKernel, *, is_narrow: bool, counters: Collection[int], is_virtual: bool
) -> Source:
    """With no prelude. With `is_virtual` it is a function for a persistent kernel to call."""
    kernel = plan.kernel
    expr = CudaExpressions()
    printer = CudaStatements(expr, is_narrow=is_narrow, synchronises=synchronises(kernel.body))
    indexes = [expr(index) for index in kernel.indexes]
    # Through a restricted pointer, a step could get what the cache held before an earlier one ran.
    may_alias = kernel.overlap or printer.synchronises or is_virtual
    parameters = list(_parameters(kernel, expr, may_alias=may_alias))
    scalars = [
        _unpacked(each, expr)
        for each in kernel.parameters
        if isinstance(each, Var) and not _is_word(each)
    ]
    for word in counters:
        scalars.append(f"{parameters[word]} = pk_counter{word}->now();")
        parameters[word] = f"const pk_counter* pk_counter{word}"
    if len(parameters) > _MOST_WORDS - _OWN_WORDS:
        raise TranslationError(
            f"'{kernel.name}' uses more numbers and Views than fit in a GPU kernel's 4 KB of "
            "arguments. Put the numbers into one View."
        )
    if (acc := accumulator_fields(kernel, printer)) and kernel.accumulator:
        acc["joiner"] = "\n".join(printer.joiner(kernel.accumulator, "pk_accumulator", "pk_joined"))
    setup, finish = (
        printer.text(each, outer=kernel.totals) for each in (kernel.setup, kernel.finish)
    )
    team = _team(plan, printer)
    printer.bins = {each.copy for each in plan.run.bins.copies} if plan.run.bins else set()
    passes = {"item": _pass(plan.run, kernel, printer)}
    if plan.sum:
        # A fault while a scan sums is raised when the item itself runs, in the item's own order.
        printer.is_quiet = True
        passes["sum"] = _pass(plan.sum, kernel, printer)
    code = render(
        "cuda.cu.jinja",
        name=kernel_name(kernel),
        parameters=parameters,
        scalars=scalars,
        is_virtual=is_virtual,
        axes=[(indexes[axis], expr(kernel.spans[axis]), axis) for axis in plan.schedule.order],
        indexes=indexes,
        acc=acc,
        gaps=[-var.dtype.itemsize % 8 for var in kernel.totals],
        finish=finish,
        team=team,
        scratch=scratch_pools(kernel, expr),
        rounds=plan.rounds,
        shape=plan.shape,
        bins=_bins(plan.run, printer),
        setup=setup,
        passes=passes,
        width=plan.schedule.width,
        skeleton=skeleton(plan),
        count="u32" if is_narrow else "u64",
    )
    freed = "".join(f"#undef {name}\n" for name in expr.names.possible_macros())
    return Source(freed + code, printer.reports)


def skeleton(plan: LoweredGpuKernel) -> str:
    kernel = plan.kernel
    if kernel.pattern is Pattern.SCAN:
        return "in_order" if plan.in_order else "scan"
    keeps_order = kernel.accumulator and kernel.accumulator.keeps_order
    return "team" if kernel.team else "runs" if keeps_order else "grid"


def _team(plan: LoweredGpuKernel, printer: CudaStatements) -> dict[str, Any] | None:
    if not (plan.kernel.team and (team := plan.run.team)):
        return None
    barriers = team_barriers(plan.run.scalar)
    printer.start_team(barriers, has_lanes=team.has_lanes, may_diverge=team.may_diverge)
    names = {"rank": plan.kernel.team.rank, "lane": team.lane, "lanes": team.lanes}
    return {"has_barriers": bool(barriers)} | {key: printer.expr(var) for key, var in names.items()}


def _is_word(var: Var) -> bool:
    return var.dtype.itemsize == 8 and var.dtype.kind != "c"


def _parameters(kernel: Kernel, expr: CudaExpressions, *, may_alias: bool) -> Iterator[str]:
    """One for each word, so that the core's words are the launch's argument buffer as they are."""
    written = written_arrays(kernel.body + kernel.finish)
    for each in (*kernel.spans, *kernel.parameters):
        if isinstance(each, Var) and _is_word(each):
            yield f"const {scalar_type(each.dtype)} {expr(each)}"
        elif isinstance(each, Var):
            yield from (
                f"const i64 pk_{expr(each)}_word{k}"
                for k in range(layout.words(each.dtype.itemsize))
            )
        else:
            pointer = f"{'' if each in written else 'const '}{element_type(each.dtype)}*"
            yield f"{pointer} {'' if may_alias else '__restrict__ '}{expr.name(each)}"
            for axis in range(each.rank):
                yield f"const i64 {expr.extent(each, axis)}"
                yield f"const i64 {expr.stride(each, axis)}"


def _unpacked(var: Var, expr: CudaExpressions) -> str:
    kind = scalar_type(var.dtype)
    words = ", ".join(f"pk_{expr(var)}_word{k}" for k in range(layout.words(var.dtype.itemsize)))
    return f"const {kind} {expr(var)} = pk_from_words<{kind}>({words});"


def _bins(run: GpuLoop, printer: CudaStatements) -> dict[str, Any] | None:
    if not run.bins:
        return None
    expr = printer.expr
    copies = [
        {
            "name": expr.name(each.copy),
            "stored": element_type(each.copy.dtype),
            "size": expr(each.size),
            "place": expr(each.place),
            "clear": printer.text(each.clear),
            "merge": printer.text(each.merge),
        }
        for each in run.bins.copies
    ]
    return {"is_on": expr(run.bins.is_on), "copies": copies}


def _pass(run: GpuLoop, kernel: Kernel, printer: CudaStatements) -> dict[str, Any]:
    expr = printer.expr
    outer = [*(pack.element for pack in run.packs), *kernel.totals]
    packs = [
        {
            "array": expr.name(pack.array),
            "element": expr(pack.element),
            "stored": element_type(pack.array.dtype),
            "type": scalar_type(pack.array.dtype),
            "is_read": pack.is_read,
            "is_written": pack.is_written,
        }
        for pack in run.packs
    ]
    return {
        "packs": packs,
        "early_values": [(scalar_type(var.dtype), expr(var)) for var in run.early.values],
        "early": printer.text(run.early.body),
        "body": printer.text(run.scalar, outer=outer),
    }
