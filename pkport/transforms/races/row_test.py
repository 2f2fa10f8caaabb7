"""Derives the kernel that tests whether the items' rows follow each other without overlapping.

    for k in range(starts[i], starts[i + 1]):      ->      check 0 <= starts[i] <= starts[i + 1]
        values[k] *= 2

It runs for every item but the last, and faults if the test fails.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from pkport.analysis.affine import AffineForm, Atom
from pkport.analysis.rows import ItemRow
from pkport.dtypes import DType, bool_, int64
from pkport.ir import build
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.ir.messages import fault

_FAILED = fault(IndexError, "the rows may overlap")


def row_test(kernel: ir.Kernel, rows: Iterable[ItemRow]) -> ir.Kernel:
    (index,) = kernel.indexes
    body: list[ir.Statement] = []
    current, following = _FormEmitter(body, index), _FormEmitter(body, call("add", index, ONE))
    for row in dict.fromkeys(rows):
        start, stop = map(current.form, row)
        limit = following.form(row.start)
        for low, high in (const(0), start), (start, limit), (stop, limit):
            body.append(ir.Check(compare("less_equal", low, high), _FAILED))
    return dataclasses.replace(
        kernel,
        pattern=ir.Pattern.FOR,
        body=tuple(body),
        setup=(),
        finish=(),
        accumulator=None,
        team=None,
        race_checks=ir.RaceChecks.NONE,
    )


class _FormEmitter:
    """Writes the statements that compute forms for one item."""

    def __init__(self, body: list[ir.Statement], item: ir.Expr) -> None:
        self._body, self._item = body, item
        self._values: dict[Atom, ir.Expr] = {}

    def form(self, form: AffineForm, dtype: DType = int64) -> ir.Expr:
        if form.atom:
            return cast(self._atom(form.atom), dtype)
        total: ir.Expr = const(form.constant, dtype)
        for atom, coefficient in form.terms:
            term = cast(self._atom(atom), dtype)
            scaled = term if coefficient == 1 else call("multiply", term, const(coefficient))
            total = call("add", scaled, total)
        return total

    def _atom(self, atom: Atom) -> ir.Expr:
        if atom not in self._values:
            value = self._compute(atom)
            self._values[atom] = var = ir.Var("bound", atom.dtype)
            self._body.append(ir.Assign(var, value))
        return self._values[atom]

    def _check_index(self, index: ir.Expr, extent: ir.Expr) -> ir.Var:
        self._body.append(ir.Index(target := ir.Var("index", int64), index, extent, _FAILED))
        return target

    def _compute(self, atom: Atom) -> ir.Expr:
        match atom.op, atom.source:
            case "item", _:
                return self._item
            case _, ir.Var() | ir.Extent() | ir.Const() as leaf:
                return leaf
            case "index", _:
                return self._check_index(*map(self.form, atom.args))
            case "load", ir.Array() as array:
                index = tuple(
                    self.form(form)
                    if form.atom and form.atom.op == "index"
                    else self._check_index(self.form(form), ir.Extent(array, axis))
                    for axis, form in enumerate(atom.args)
                )
                self._body.append(ir.Load(loaded := ir.Var(array.name, array.dtype), array, index))
                return loaded
            case "product", _:
                return build.fold("multiply", map(self.form, atom.args))
            case "select", _:
                test, *arms = atom.args
                return build.select(
                    self.form(test, bool_), *(self.form(a, atom.dtype) for a in arms)
                )
        assert isinstance(atom.source, DType)
        args = (self.form(arg, atom.source) for arg in atom.args)
        return call("floor_divide" if atom.op == "quotient" else atom.op, *args, dtype=atom.dtype)
