"""How a reduction's work is shared out.

That depends on the sizes to tune for and on which axes are contiguous, and never on the sizes of a
call, which therefore compile nothing.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pkport.dtypes import float32
from pkport.ir import walk
from pkport.ir.nodes import Expr, Var
from pkport.ir.reduction_operators import Fold
from pkport.operators import sizes
from pkport.operators.fusion import Stage, Survey, count
from pkport.operators.sizes import Size
from pkport.operators.terms import Axis, Definition, Read, Tensor
from pkport.strided import MOST_AXES

PIECE = "piece of the range"  # an index that no user can name

_SHORT_ROW = 32  # elements, too few to share out
_REUSE = 4  # terms for each element read, from which arithmetic and not memory sets the pace
_FEW_RESULTS = 256
_CPU_PIECE, _CPU_ROWS, _CPU_ITEMS = 2**14, 32, 256
_GPU_PIECE, _GPU_TEAMS, _GPU_THREADS = 4096, 4096, 2**18


class Worker(enum.Enum):
    """What computes an element of the result."""

    ITEM = enum.auto()  # summing single precision in double
    BLOCKS = enum.auto()  # an item, summing single precision in short blocks that it adds exactly
    TEAM = enum.auto()  # whose threads or lanes share the innermost loop


@dataclass(frozen=True, eq=False)
class Plan:
    stage: Stage
    worker: Worker = Worker.ITEM
    loops: tuple[str, ...] = ()  # the reduced indexes, outermost first
    cut: tuple[str, Size] | None = None  # an index, and how much of its range each PIECE takes
    shares: int | None = None  # an axis of the result along which neighbours load the same vectors

    @property
    def axes(self) -> list[int]:
        """The result's, as the range lists them. The default schedule jams the last but one."""
        axes = [*range(len(self.stage.result.axes))]
        if self.shares is not None:
            axes.insert(-1, axes.pop(self.shares))
        return axes


def fold_of(reduction: Definition) -> Fold:
    assert reduction.fold
    return Fold.of(reduction.tensor.name, reduction.fold, reduction.tensor.dtype)


def plans_of(
    stage: Stage,
    typical: Mapping[str, int],
    unit_axis: Callable[[Tensor], int],
    *,
    is_on_gpu: bool,
) -> list[Plan]:
    """Two, if pieces of the reduction first get partial results."""
    if not (reduction := stage.reduction):
        return [Plan(stage)]
    survey = Survey(stage)
    lengths = {name: count([size], typical) for name, size in reduction.reduced.items()}
    results, terms = count(stage.result.tensor.shape, typical), count(lengths.values(), typical)
    loops, along, elements = list(lengths), [], results * terms
    if survey.terms:
        main = max(survey.terms, key=lambda site: count(site.tensor.shape, typical))
        elements, unit = count(main.tensor.shape, typical), unit_axis(main.tensor)
        by_axis = [
            [name for name, var in survey.reduced.items() if var in _sources(survey, each)]
            for each in main.place
        ]
        along = by_axis[unit] if by_axis else []
        in_memory = [name for each in by_axis[:: -1 if unit == 0 else 1] for name in each]
        loops.sort(key=lambda name: in_memory.index(name) if name in in_memory else -1)
    if results * terms >= _REUSE * elements and results >= _FEW_RESULTS:
        is_blocked = reduction.fold == "add" and reduction.tensor.dtype is float32
        worker = Worker.BLOCKS if is_blocked else Worker.ITEM
        return [Plan(stage, worker, tuple(loops), shares=_sharing_axis(stage, survey, typical))]

    row = max(along if survey.terms else loops, key=lengths.__getitem__, default=None)
    worker = Worker.ITEM
    if row and (lengths[row] >= _SHORT_ROW or (len(loops) == 1 and not stage.order)):
        worker = Worker.TEAM
        loops.sort(key=lambda name: name == row)
    least, pieces = _pieces(worker, results, is_on_gpu)
    cut = max(loops, key=lengths.__getitem__)
    extent = reduction.reduced[cut]
    # One result has no other work to share out, however small the size to tune for is.
    is_long = terms >= 2 * least or not (stage.order or isinstance(extent, int))
    if pieces < 2 or not is_long or len(stage.order) == MOST_AXES:
        return [Plan(stage, worker, tuple(loops))]
    length = sizes.combine("max", -(-least * lengths[cut] // terms), sizes.ceiling(extent, pieces))
    first, second = _in_pieces(stage, reduction, sizes.ceiling(extent, length))
    joiner = worker if is_on_gpu else Worker.ITEM
    return [Plan(first, worker, tuple(loops), (cut, length)), Plan(second, joiner, (PIECE,))]


def _pieces(worker: Worker, results: int, is_on_gpu: bool) -> tuple[int, int]:
    """The fewest terms that are worth a partial result, and the most pieces worth having."""
    if worker is Worker.TEAM:
        least, items = (_GPU_PIECE, _GPU_TEAMS) if is_on_gpu else (_CPU_PIECE, _CPU_ITEMS)
        return least, items // results
    if is_on_gpu:
        return _SHORT_ROW, min(_GPU_THREADS // results, _GPU_TEAMS)
    # An item walks down a column, and the processor follows only so many rows at once.
    return max(_CPU_ROWS, _CPU_PIECE // results), _CPU_ITEMS


def _sharing_axis(stage: Stage, survey: Survey, typical: Mapping[str, int]) -> int | None:
    """The filters of a convolution, say: each reads the same rows of the image."""
    loads = (_sources(survey, *each.place) for each in survey.terms)
    followed = set[Var]().union(*(each for each in loads if survey.kept[-1] in each))
    shape = stage.result.tensor.shape
    free = [axis for axis, var in enumerate(survey.kept[:-1]) if var not in followed]
    return max(free[::-1], key=lambda axis: count([shape[axis]], typical), default=None)


def _sources(survey: Survey, *indexes: Expr) -> set[Var]:
    """The variables that `indexes` change with."""
    seen: set[Var] = set()
    pending = [*indexes]
    while pending:
        for var in walk.variables(pending.pop()) - seen:
            seen.add(var)
            pending += survey.emitter.formulas.get(var, ())
    return seen


def _in_pieces(stage: Stage, reduction: Definition, pieces: Size) -> tuple[Stage, Stage]:
    whole, axes = reduction.tensor, (PIECE, *reduction.axes)
    parts = Tensor(f"{whole.name} in parts", fold_of(reduction).dtype, (pieces, *whole.shape))
    first = Stage.of(dataclasses.replace(reduction, tensor=parts, axes=axes))
    value = Read(parts, tuple(map(Axis, axes)))
    join = dataclasses.replace(reduction, value=value, reduced={PIECE: pieces})
    return dataclasses.replace(first, fused=stage.fused), dataclasses.replace(stage, reduction=join)
