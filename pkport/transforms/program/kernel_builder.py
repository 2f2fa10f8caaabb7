"""What the lowerings of Maps and Reductions share: putting a formula inside a kernel."""

from __future__ import annotations

import enum
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from pkport.dtypes import DType, int64
from pkport.ir.buffers import is_number
from pkport.ir.build import call, compare, const, select
from pkport.ir.formulas import Formula, FormulaBuilder, Indexes, Reader
from pkport.ir.nodes import Array, Const, Expr, Extent, Kernel, Pattern, RaceChecks, Team, Var
from pkport.transforms.program.loop_nests import Axes


class LaunchTarget(NamedTuple):
    """What lowering must know of the device that a stage runs on."""

    space: Hashable  # as in a `LaunchRange`
    is_gpu: bool
    threads: int  # on a CPU


class Passing(enum.Enum):
    """How a formula gets an input that is not a pointwise array with a parameter of its own."""

    BY_VALUE = enum.auto()
    INDEXED = enum.auto()  # the formula gives the indexes
    IN_PLACE = enum.auto()  # it is the element that is about to be replaced
    TOTAL = enum.auto()  # it is the result of the reduction that this epilogue follows

    __hash__ = object.__hash__  # Enum's runs Python code, and array calls look bindings up


Binding = Axes | Passing  # for a pointwise array, the loop along which each of its axes moves
_NO_ARGUMENT = Passing.IN_PLACE, Passing.TOTAL


def indexed_bindings(formula: Formula) -> list[Binding]:
    return [Passing.BY_VALUE if isinstance(x, Var) else Passing.INDEXED for x in formula.parameters]


def pointwise_bindings(operands: Sequence[Any], moves: Sequence[Axes]) -> list[Binding]:
    pairs = zip(operands, moves, strict=True)
    return [loops or (Passing.BY_VALUE if is_number(operand) else ()) for operand, loops in pairs]


def arguments(inputs: Sequence[Any], bindings: Sequence[Binding]) -> list[Any]:
    pairs = zip(inputs, bindings, strict=True)
    return [operand for operand, binding in pairs if binding not in _NO_ARGUMENT]


class KernelBuilder(FormulaBuilder):
    """`loops` holds the index of each loop of the nest, once the caller has made those.

    A periodic formula also needs `axes`: the axis of its stage that each loop runs along.
    """

    def __init__(self, axes: Axes = ()) -> None:
        super().__init__()
        self._axes = axes
        self.parameters: list[Array | Var] = []
        self.loops: list[Expr] = []

    def add_array(self, name: str, dtype: DType, rank: int) -> Array:
        self.parameters.append(array := Array(name, dtype, rank))
        return array

    def add_number(self, name: str, dtype: DType = int64) -> Var:
        self.parameters.append(var := Var(name, dtype))
        return var

    def element(self, array: Array, moves: Axes, shifts: Indexes = ()) -> Expr:
        """The current element, after the array is rolled by `shifts`."""
        return self.load(array, tuple(self._index(loop, shifts) for loop in moves))

    def _index(self, loop: int, shifts: Indexes) -> Expr:
        index, shift = self.loops[loop], shifts[self._axes[loop]] if shifts else const(0)
        if shift == const(0):
            return index
        out = self.parameters[0]
        assert isinstance(shift, Const) and isinstance(out, Array)
        moved, extent = self.named(call("subtract", index, shift)), Extent(out, loop)
        if shift.value.real > 0:
            is_outside, wrapped = compare("less", moved, const(0)), call("add", moved, extent)
        else:
            is_outside = compare("greater_equal", moved, extent)
            wrapped = call("subtract", moved, extent)
        return self.named(select(is_outside, wrapped, moved), "wrapped")

    def bind(
        self, formula: Formula, bindings: Sequence[Binding], others: dict[Passing, Reader]
    ) -> list[Reader]:
        """Add a parameter for each of the formula's inputs, unless `others` has its binding."""

        def reader(parameter: Array | Var, binding: Binding) -> Reader:
            name = f"x{len(self.parameters)}" if formula.is_pointwise else parameter.name
            if isinstance(binding, tuple):
                array = self.add_array(name, parameter.dtype, len(binding))
                return (
                    functools.partial(self.element, array, binding)
                    if formula.is_periodic
                    else lambda _: self.element(array, binding)
                )
            if binding is Passing.BY_VALUE:
                number = self.add_number(name, parameter.dtype)
                return lambda _: number
            if binding is Passing.INDEXED and isinstance(parameter, Array):
                array = self.add_array(name, parameter.dtype, parameter.rank)
                return functools.partial(self.load, array)
            return others[binding]

        return [*map(reader, formula.parameters, bindings)]

    def kernel(self, name: str, indexes: Sequence[Var], team: Team | None = None) -> Kernel:
        return Kernel(
            name,
            Pattern.FOR,
            tuple(indexes),
            tuple(Var(f"n{axis}", int64) for axis in range(len(indexes))),
            (*(team.parameters if team else ()), *self.parameters),
            tuple(self.body),
            team=team,
            race_checks=RaceChecks.NONE,
        )
