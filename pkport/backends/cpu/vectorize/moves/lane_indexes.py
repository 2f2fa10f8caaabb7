"""Where the lanes of a vector access lie: side by side, evenly spaced, or anywhere."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from pkport.ir.build import ONE, call, const
from pkport.ir.nodes import Array, Atomic, Call, Const, Expr, Kernel, Load, Store


@dataclass(frozen=True, eq=False, slots=True)
class ComplexParts(Array):
    """A complex array seen as real, with a last axis of the real and the imaginary part."""

    whole: Array = field(kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class LoadFromEnd(Load):
    """Contiguous, but the indexes are as the user gave them: a negative one counts from the end."""


@dataclass(frozen=True, eq=False, slots=True)
class StoreFromEnd(Store):
    """See `LoadFromEnd`."""


class Spacing(NamedTuple):
    """By axis: the first lane's index, and the step from each lane's to the next."""

    first: tuple[Expr, ...]
    steps: tuple[Expr, ...]

    def of(self, lane: int) -> tuple[Expr, ...]:
        pairs = zip(self.first, self.steps, strict=True)
        return tuple(call("add", k, call("multiply", step, const(lane))) for k, step in pairs)


def evenly_spaced(access: Load | Store | Atomic) -> Spacing | None:
    """None for a scalar or contiguous access, and for a true gather."""
    pairs: list[tuple[Expr, Expr]] = []
    for index in access.index:
        match index:
            case Call(op, (first, *step), wide=True) if op.name in ("count_from", "count_by"):
                pairs.append((first, step[0] if step else ONE))
            case _ if index.wide:
                return None
            case _:
                pairs.append((index, const(0)))
    if isinstance(access, Atomic) or not any(index.wide for index in access.index):
        return None
    return Spacing(*zip(*pairs, strict=True))


def as_column(access: Load | Store) -> tuple[int, tuple[Expr, ...]] | None:
    """The axis and first index of an access whose lanes are neighbours along a strided axis."""
    match [(axis, index) for axis, index in enumerate(access.index) if index.wide]:
        case [(axis, Call(op, (first,)))] if op.name == "count_from" and not access.mask:
            if axis != access.array.unit_axis:
                return axis, (*access.index[:axis], first, *access.index[axis + 1 :])
    return None


def is_contiguous_vector(access: Load | Store) -> bool:
    """Whether the access moves a whole vector of neighbouring elements."""
    value = access.target if isinstance(access, Load) else access.value
    return value.wide and not is_scattered(access)


def is_scattered(access: Load | Store | Atomic) -> bool:
    """Whether the access is a gather or a scatter."""
    return any(index.wide for index in access.index)


def known_stride(kernel: Kernel, array: Array, axis: int) -> int:
    """In elements, or 0 if only the launch will tell."""
    if axis == array.unit_axis:
        return 1
    if isinstance(array, ComplexParts):
        return 2 * known_stride(kernel, array.whole, axis)
    strides = kernel.dense_strides(array)
    return strides[axis] if strides else 0


def lane_distance(kernel: Kernel, access: Load | Store) -> int | None:
    """The elements from each lane's to the next one's, if that is a constant."""
    spacing, total = evenly_spaced(access), 0
    if not spacing or access.array.is_packed:
        return None
    for axis, step in enumerate(spacing.steps):
        if step != const(0):
            if not (
                isinstance(step, Const) and (stride := known_stride(kernel, access.array, axis))
            ):
                return None
            total += int(step.value.real) * stride
    return total
