"""How the accesses inside a loop move with its counter."""

from __future__ import annotations

from collections.abc import Collection

from pkport.analysis.affine import AffineForm, Algebra
from pkport.ir import walk
from pkport.ir.nodes import Assign, Atomic, Const, Expr, For, Load, Store, Var

_DEEPEST_INDEX = 8


class LoopIndexes:
    """`local` holds the temporaries of the body that the loop is in."""

    def __init__(self, loop: For, local: Collection[Var]) -> None:
        self.counter = loop.target
        self.step = int(loop.step.value.real) if isinstance(loop.step, Const) else 0
        self.changing = walk.assigned(loop.body)
        self._algebra = Algebra()
        self._values: dict[Var, Expr] = {}
        for statement in walk.statements(loop.body):
            if isinstance(statement, Assign) and statement.target in local:
                value = walk.substitute(statement.value, self._values)
                is_known = self.changing.isdisjoint(walk.variables(value))
                if is_known and getattr(value, "depth", 0) < _DEEPEST_INDEX:
                    self._values[statement.target] = value

    def index(self, access: Load | Store | Atomic) -> tuple[Expr, ...] | None:
        """In terms of the counter and of what the loop leaves alone, or None if that is too few."""
        index = tuple(walk.substitute(k, self._values) for k in access.index)
        return index if self.changing.isdisjoint(walk.variables(*index)) else None

    def strides(self, access: Load | Store | Atomic) -> tuple[int | None, ...] | None:
        """By axis, how far the access moves when the counter rises by one."""
        index, counter = self.index(access), self._algebra.of(self.counter)
        return None if index is None else tuple(self._form(k).stride(counter) for k in index)

    def moving_axis(self, access: Load | Store | Atomic) -> int | None:
        """The axis along which the access follows the counter, if it stays put along the others."""
        strides = self.strides(access) or ()
        return strides.index(1) if 1 in strides and strides.count(0) == len(strides) - 1 else None

    def lead(self, access: Load | Store, other: Load | Store) -> int | None:
        """After how many iterations `other` reaches the element that `access` is at, if it does."""
        axis, own, others = self.moving_axis(other), self.index(access), self.index(other)
        if axis is None or own is None or others is None:
            return None
        gaps = [self._form(j).minus(self._form(k)) for j, k in zip(own, others, strict=True)]
        along = gaps.pop(axis)
        is_apart = along.terms or any(gap.terms or gap.constant for gap in gaps)
        return None if is_apart else along.constant * self.step

    def at(self, access: Load | Store, counter: Expr) -> tuple[Expr, ...]:
        """The access's index when the counter has this value."""
        return tuple(walk.substitute(k, {self.counter: counter}) for k in self.index(access) or ())

    def _form(self, expr: Expr) -> AffineForm:
        return self._algebra.of(expr)
