"""Turns terms into the loop IR, computing each value once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pkport.dtypes import int64
from pkport.ir import build
from pkport.ir.messages import Slot, fault
from pkport.ir.nodes import Array, Assign, Call, Check, Const, Expr, If, Index, Load, Statement, Var
from pkport.operators.sizes import Size
from pkport.operators.terms import (
    Apply,
    Axis,
    Cast,
    Choice,
    Definition,
    Length,
    Read,
    Tensor,
    Term,
)

Place = tuple[Expr, ...]
Indexes = Mapping[str, Expr]


class Site(NamedTuple):
    """Where a kernel loads from a tensor."""

    tensor: Tensor
    place: Place
    is_guarded: bool
    depth: int  # of the terms around it


class Emitter:
    """A tensor in `fused` is computed where it is read, and any other is loaded.

    An array or a size that the caller has not given gets a stand-in, so that a trial run shows
    which parameters a kernel needs.
    """

    def __init__(
        self,
        fused: Mapping[Tensor, Definition],
        parameters: Mapping[Tensor | Size, Array | Var] | None = None,
    ) -> None:
        self.fused = fused
        self.parameters = dict(parameters or {})
        self.body: list[Statement] = []
        self.sites: list[Site] = []
        self.formulas: dict[Var, tuple[Expr, ...]] = {}  # what each variable is computed from
        self.visits = self.deepest = 0
        self._known: dict[object, Expr] = {}
        self._guards = self._depth = 0

    def array(self, tensor: Tensor) -> Array:
        stand_in = Array(tensor.name, tensor.dtype, len(tensor.shape))
        found = self.parameters.setdefault(tensor, stand_in)
        assert isinstance(found, Array)
        return found

    def size(self, size: Size, *, is_hidden: bool = False) -> Expr:
        if isinstance(size, int) and not is_hidden:
            return build.const(size)
        found = self.parameters.setdefault(size, Var("size", int64))
        assert isinstance(found, Var)
        return found

    def named(self, value: Expr, name: str = "value") -> Expr:
        if not isinstance(value, Call):
            return value
        if value not in self._known:
            self._known[value] = var = Var(name, value.dtype)
            self.formulas[var] = (value,)
            self.body.append(Assign(var, value))
        return self._known[value]

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collects a loop's or a branch's statements, whose values are forgotten after it."""
        outer, known = self.body, self._known
        self.body, self._known = [], dict(known)
        yield self.body
        self.body, self._known = outer, known

    def provide(self, tensor: Tensor, place: Place, value: Expr) -> None:
        self._known[tensor, place] = value

    def element(self, definition: Definition, place: Place) -> Expr:
        if (key := (definition.tensor, place)) not in self._known:
            indexes = dict(zip(definition.axes, place, strict=True))
            self._known[key] = self.value(definition.value, indexes)
        return self._known[key]

    def value(self, term: Term, indexes: Indexes) -> Expr:
        self.visits += 1
        self._depth += 1
        self.deepest = max(self.deepest, self._depth)
        found: Expr
        match term:
            case Const():
                found = term
            case Axis(name):
                found = indexes[name]
            case Length(size):
                found = self.size(size)
            case Cast(value, dtype):
                found = self.named(build.cast(self.value(value, indexes), dtype))
            case Apply(args=args):
                found = self._apply(term, [self.value(each, indexes) for each in args])
            case Read(index=index):
                found = self._read(term, [self.value(each, indexes) for each in index])
            case Choice():
                found = self._choice(term, indexes)
        self._depth -= 1
        return found

    def _apply(self, term: Apply, args: Sequence[Expr]) -> Expr:
        if (domain := term.op.domain) and (checks := build.domain_checks(term.op, args[-1])):
            message = fault(domain.exception, f"{domain.text}\n{term.span.describe()}")
            self.body += (Check(each.condition, message) for each in checks)
        return self.named(build.apply(term.op, tuple(args), term.dtype))

    def _read(self, term: Read, given: Sequence[Expr]) -> Expr:
        tensor = term.tensor
        place = tuple(self.named(build.cast(each, int64), "index") for each in given)
        if isinstance(number := self.parameters.get(tensor), Var):
            return number  # a fused function passes its numbers by value
        if (tensor, place) in self._known:
            return self._known[tensor, place]
        checked = tuple(self._checked(term, axis, each) for axis, each in enumerate(given))
        if definition := self.fused.get(tensor):
            return self.element(definition, place)
        self._known[tensor, place] = var = Var(f"{tensor.name}_value", tensor.dtype)
        self.formulas[var] = place
        self.body.append(Load(var, self.array(tensor), checked))
        self.sites.append(Site(tensor, place, self._guards > 0, self._depth))
        return var

    def _checked(self, term: Read, axis: int, given: Expr) -> Expr:
        if not term.spans:
            return given
        extent = self.size(term.tensor.shape[axis])
        if (key := (Index, given, extent)) not in self._known:
            middle = f" is out of bounds for axis {axis} of '{term.tensor.name}' with size "
            where = f"\n{term.spans[axis].describe()}"
            message = fault(IndexError, "index ", Slot(), middle, Slot(), where)
            self._known[key] = var = Var("index", int64)
            self.body.append(Index(var, given, extent, message, wraps=False))
        return self._known[key]

    def _choice(self, term: Choice, indexes: Indexes) -> Expr:
        condition = self.value(term.condition, indexes)
        self._guards += 1
        with self.block() as taken:
            chosen = self.value(term.chosen, indexes)
        with self.block() as other:
            otherwise = self.value(term.otherwise, indexes)
        self._guards -= 1
        if all(isinstance(each, Assign) for each in (*taken, *other)):
            for each in (*taken, *other):
                assert isinstance(each, Assign)
                self._known.setdefault(each.value, each.target)
            self.body += *taken, *other
            return self.named(build.select(condition, chosen, otherwise))
        var = Var("choice", term.dtype)
        self.formulas[var] = condition, chosen, otherwise
        sides = (*taken, Assign(var, chosen)), (*other, Assign(var, otherwise))
        self.body.append(If(condition, *sides))
        return var
