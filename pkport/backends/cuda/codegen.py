"""Prints a lowered kernel as one CUDA kernel, whose parameters are the core's argument words."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from pkport.analysis.effects import synchronises, team_barriers, written_arrays
from pkport.backends.cuda.dialect import CUDA_DIALECT, CudaStatements
from pkport.backends.cuda.stage_rows import bytes_for_each_warp
from pkport.backends.gpu.dialect import kernel_name
from pkport.backends.gpu.lower import LoweredGpuKernel
from pkport.backends.printer.dialect import INTEGERS
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.backends.printer.source import Source, accumulator_fields, scratch_pools
from pkport.errors import TranslationError
from pkport.ir import layout
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Kernel, Pattern, Var

_MOST_WORDS = 4096 // 8  # what every driver accepts
_RESERVED_WORDS = 14  # for the parameters that the skeleton adds


def with_prelude(code: str) -> str:
    return "\n\n".join(filter(None, (INTEGERS, CUDA_DIALECT.prelude(code), code))) + "\n"


def generate(
    lowered: LoweredGpuKernel, *, is_narrow: bool = True, counters: Collection[int] = ()
) -> Source:
    """`is_narrow` says that every offset into an array, and the count of items, fits in 31 bits.

    `counters` are the words that hold the address of a replay's `pk_counter`, in place of a number.
    """
    code = kernel_code(lowered, is_narrow=is_narrow, counters=counters, is_virtual=False)
    return Source(with_prelude(code.text), code.reports, kernel_name(lowered.kernel))


@deep_trees()
def kernel_code(
    lowered: LoweredGpuKernel, *, is_narrow: bool, counters: Collection[int], is_virtual: bool
) -> Source:
    """The kernel alone, or with `is_virtual` a function for a persistent kernel to call."""
    kernel = lowered.kernel
    printer = CudaStatements(is_narrow=is_narrow, synchronises=synchronises(kernel.body))
    expr = printer.expr
    indexes = [expr(index) for index in kernel.indexes]
    # Through a restricted pointer, a step could get what the cache held before an earlier one ran.
    may_alias = kernel.overlap or printer.synchronises or is_virtual
    parameters = list(_parameters(kernel, expr, may_alias=may_alias))
    scalars = [
        _unpack(x, expr) for x in kernel.parameters if isinstance(x, Var) and not _is_word(x)
    ]
    for word in counters:
        scalars.append(f"{parameters[word]} = pk_counter{word}->now();")
        parameters[word] = f"const pk_counter* pk_counter{word}"
    if len(parameters) > _MOST_WORDS - _RESERVED_WORDS:
        raise TranslationError(
            f"'{kernel.name}' uses more numbers and Views than fit in a GPU kernel's 4 KB of "
            "arguments. Put the numbers into one View."
        )
    if (acc := accumulator_fields(kernel, expr)) and kernel.accumulator:
        acc["joiner"] = "\n".join(printer.joiner(kernel.accumulator, "pk_accumulator", "pk_joined"))
    setup, finish = (
        printer.text(body, outer=kernel.totals) for body in (kernel.setup, kernel.finish)
    )
    if team := lowered.run.team:
        barriers = team_barriers(lowered.run.scalar)
        printer.start_team(barriers, has_lanes=team.has_lanes, may_diverge=team.may_diverge)
    printer.bins = {bins.copy for bins in lowered.run.bins.copies} if lowered.run.bins else set()
    passes = printer.passes(lowered)
    code = CUDA_DIALECT.render(
        "cuda.cu.jinja",
        printer=printer,
        expr=expr,
        kernel=kernel,
        item=lowered.run,
        name=kernel_name(kernel),
        parameters=parameters,
        scalars=scalars,
        is_virtual=is_virtual,
        axes=[(indexes[axis], expr(kernel.spans[axis]), axis) for axis in lowered.schedule.order],
        indexes=indexes,
        acc=acc,
        gaps=[-var.dtype.itemsize % 8 for var in kernel.totals],
        finish=finish,
        team=team,
        scratch=scratch_pools(kernel, expr),
        rounds=lowered.rounds,
        shape=lowered.shape,
        bins=lowered.run.bins,
        warp_bytes=bytes_for_each_warp(lowered.run.scalar),
        setup=setup,
        passes=passes,
        width=lowered.schedule.width,
        skeleton=skeleton(lowered),
        count="u32" if is_narrow else "u64",
    )
    freed = "".join(f"#undef {name}\n" for name in expr.names.possible_macros())
    return Source(freed + code, printer.reports)


def skeleton(lowered: LoweredGpuKernel) -> str:
    kernel = lowered.kernel
    if kernel.pattern is Pattern.SCAN:
        return "in_order" if lowered.in_order else "scan"
    keeps_order = kernel.accumulator and kernel.accumulator.keeps_order
    return "team" if kernel.team else "runs" if keeps_order else "grid"


def _is_word(var: Var) -> bool:
    return var.dtype.itemsize == 8 and var.dtype.kind != "c"


def _parameters(kernel: Kernel, expr: ExpressionPrinter, *, may_alias: bool) -> Iterator[str]:
    """One parameter a word, so that the core's words serve as the launch's argument buffer."""
    written = written_arrays(kernel.body + kernel.finish)
    for value in (*kernel.spans, *kernel.parameters):
        if isinstance(value, Var) and _is_word(value):
            yield f"const {scalar_type(value.dtype)} {expr(value)}"
        elif isinstance(value, Var):
            yield from (
                f"const i64 pk_{expr(value)}_word{k}"
                for k in range(layout.words(value.dtype.itemsize))
            )
        else:
            pointer = f"{'' if value in written else 'const '}{element_type(value.dtype)}*"
            yield f"{pointer} {'' if may_alias else '__restrict__ '}{expr(value)}"
            for axis in range(value.rank):
                yield f"const i64 {expr.extent(value, axis)}"
                yield f"const i64 {expr.stride(value, axis)}"


def _unpack(var: Var, expr: ExpressionPrinter) -> str:
    kind = scalar_type(var.dtype)
    words = ", ".join(f"pk_{expr(var)}_word{k}" for k in range(layout.words(var.dtype.itemsize)))
    return f"const {kind} {expr(var)} = pk_from_words<{kind}>({words});"
