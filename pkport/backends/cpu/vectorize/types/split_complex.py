"""Scalar replacement of the complex numbers that differ between items, so that lanes can hold them.

z = z * z + c[i]      ->      re, im = re * re - im * im + c[i, 0], re * im + im * re + c[i, 1]
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Iterable

from pkport.analysis.uniformity import divergence
from pkport.backends.cpu.vectorize.moves.lane_indexes import ComplexParts
from pkport.ir import build, walk
from pkport.ir.build import call, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Body,
    Call,
    Const,
    Expr,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)


class _UnsplittableError(Exception):
    pass


def split_complex(body: Body, index: Var, keep: Collection[Var]) -> Body:
    """Returns `body` itself unless all of its complex operations can be split."""
    values = (e for s in walk.statements(body) for e in (*walk.calls(s), *walk.operands(s)))
    if not any(e.dtype.kind == "c" for e in (*values, *walk.assigned(body))):
        return body
    if any(var.dtype.kind == "c" for var in keep):
        return body
    try:
        return walk.rewrite(body, _Splitter(body, index, keep).statement)
    except _UnsplittableError:
        return body


class _Splitter:
    def __init__(self, body: Body, index: Var, keep: Collection[Var]) -> None:
        self.divergence = divergence(body, [index, *keep], in_step=True)
        self.parts: dict[Expr, tuple[Var, Var]] = {
            var: (Var(f"{var.name}_re", var.dtype.part), Var(f"{var.name}_im", var.dtype.part))
            for var in self.divergence.varying
            if var.dtype.kind == "c"
        }
        self.view_of = functools.cache(_view_of_parts)
        self.output: list[Statement] = []

    def statement(self, old: Statement) -> Iterable[Statement]:
        self.output = []
        match old:
            case Assign(target, value) if target in self.parts:
                self.output += [*map(Assign, self.parts[target], self._split(value))]
            case Load(target, array, index) if target in self.parts:
                view, index = self.view_of(array), tuple(map(self._real, index))
                parts = enumerate(self.parts[target])
                self.output += (Load(part, view, (*index, const(k))) for k, part in parts)
            case Store(array, index, value) if array.dtype.kind == "c":
                view, index = self.view_of(array), tuple(map(self._real, index))
                halves = enumerate(self._split(value))
                self.output += (Store(view, (*index, const(k)), half) for k, half in halves)
            case _ if walk.target(old) in self.parts:
                raise _UnsplittableError
            case _:
                new = walk.map_operands(old, self._real)
                self.output.append(new)
        return [dataclasses.replace(new, position=old.position) for new in self.output]

    def _real(self, expr: Expr) -> Expr:
        """A real expression, in terms of the parts."""
        if not self.divergence.varies(expr):
            return expr
        if expr.dtype.kind == "c":
            raise _UnsplittableError
        if not isinstance(expr, Call):
            return expr
        if expr.op.name in ("real", "imag"):
            return self._split(expr.args[0])[expr.op.name == "imag"]
        if expr.op.name == "absolute" and expr.args[0].dtype.kind == "c":
            return call("hypot", *self._split(expr.args[0]))
        return dataclasses.replace(expr, args=tuple(map(self._real, expr.args)))

    def _split(self, expr: Expr) -> tuple[Expr, Expr]:
        """Each part is a temporary or a constant, so that it can be used twice."""
        re, im = (self._named(part) for part in self._parts_of(expr))
        return re, im

    def _named(self, value: Expr) -> Expr:
        if isinstance(value, Const):
            return value
        self.output.append(Assign(part := Var("part", value.dtype), value))
        return part

    def _parts_of(self, expr: Expr) -> Iterable[Expr]:
        if not self.divergence.varies(expr):
            return build.real(expr), build.imag(expr)
        if not isinstance(expr, Call):
            return self.parts[expr]
        name, args = expr.op.name, expr.args
        match name:
            case "complex":
                return map(self._real, args)
            case "convert":
                return (build.cast(part, expr.dtype.part) for part in self._split(args[0]))
            case "select":
                test = self._named(self._real(args[0]))
                return map(functools.partial(build.select, test), *map(self._split, args[1:]))
            case "add" | "subtract" | "negative" | "positive":
                return map(functools.partial(call, name), *map(self._split, args))
            case "conjugate":
                re, im = self._split(args[0])
                return re, call("negative", im)
            case "multiply" | "square":
                factors = [*map(self._split, args)]
                (a, b), (c, d), times = factors[0], factors[-1], functools.partial(call, "multiply")
                re = call("subtract", times(a, c), times(b, d))
                return re, call("add", times(a, d), times(b, c))
            case "divide":
                return self._quotient(self._split(args[0]), self._split(args[1]))
        raise _UnsplittableError

    def _quotient(self, a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Iterable[Expr]:
        """The steps of the prelude's `pk_complex_divide`, whose bits it must have."""
        named, times, dtype = self._named, functools.partial(call, "multiply"), a[0].dtype
        is_flat = named(build.compare("greater_equal", *(call("fabs", part) for part in b)))
        larger, smaller, along, across = (
            named(build.select(is_flat, *pair)) for pair in (b, b[::-1], a, a[::-1])
        )
        ratio = named(call("divide", smaller, larger))
        scale = named(call("divide", const(1, dtype), call("add", larger, times(smaller, ratio))))
        turned = named(times(along, ratio))
        re = call("add", along, times(across, ratio))
        im = build.select(
            is_flat, call("subtract", across, turned), call("subtract", turned, across)
        )
        is_zero = named(build.both(*(build.compare("equal", part, const(0, dtype)) for part in b)))
        return (
            build.select(is_zero, times(top, const(math.inf, dtype)), times(part, scale))
            for top, part in zip(a, (re, im), strict=True)
        )


def _view_of_parts(array: Array) -> Array:
    if array.storage is not Storage.PARAMETER or array.is_packed or array.is_atomic:
        raise _UnsplittableError
    return ComplexParts(array.name, array.dtype.part, array.rank + 1, array.rank, whole=array)
