"""Formulas: the code for one element of a Map or a Reduction, in the statements of a kernel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pkport._core import DeviceArray
from pkport.dtypes import DType, int64
from pkport.ir import build, walk
from pkport.ir import nodes as ir
from pkport.ir.messages import Message
from pkport.ir.primitives import FUNCTIONS, function_signature
from pkport.ir.sizes import Size

COPY = "copy"

Indexes = tuple[ir.Expr, ...]
Reader = Callable[
    [Indexes], ir.Expr
]  # gives a parameter's value, at these indexes if it is an array
Arm = tuple[list[ir.Statement], ir.Expr]  # of a conditional expression


@dataclass(frozen=True, eq=False)
class Formula:
    """A function with a parameter for each input of its stage: an Array, or a Var for a size.

    An *indexed* formula has a variable for each of the stage's `axes`, and loads where it likes. A
    *pointwise* one has None. Its arrays have rank 0, and stand for the current element of inputs
    that broadcast to the stage's extents, so one formula serves every rank and layout. Where
    such a load has indexes, they are constants by which the input is first rolled along each axis.

    The body sets each variable once, but for the one that both arms of an `If` end by setting.
    """

    axes: tuple[ir.Var, ...] | None
    parameters: tuple[ir.Array | ir.Var, ...]
    body: ir.Body
    results: tuple[ir.Expr, ...]

    @property
    def is_pointwise(self) -> bool:
        return self.axes is None

    @functools.cached_property
    def loads(self) -> list[ir.Load]:
        return walk.of_kind(self.body, ir.Load)

    @functools.cached_property
    def is_periodic(self) -> bool:
        """Whether it is pointwise, and rolls an input. Only a Map's formula may."""
        return self.is_pointwise and any(load.index for load in self.loads)

    @functools.cached_property
    def is_copy(self) -> bool:
        is_load = self.results == tuple(load.target for load in self.loads) and len(self.body) == 1
        return self.is_pointwise and is_load and not self.is_periodic

    @functools.cached_property
    def must_fault(self) -> bool:
        """Whether it is an array function that raises for a bad element, read later or not."""
        return self.is_pointwise and any(type(statement) is ir.Check for statement in self.body)


class FormulaBuilder:
    """Emits statements with value numbering, so that a scope computes and loads each value once."""

    def __init__(self) -> None:
        self.body: list[ir.Statement] = []
        self._values: dict[Hashable, ir.Expr] = {}
        self._inputs: dict[Hashable, tuple[Any, Any]] = {}  # each with its parameter

    def array(self, operand: Any, name: str, dtype: DType, rank: int) -> ir.Array:
        """The parameter for an input."""
        entry = self._inputs.setdefault(identity(operand), (operand, ir.Array(name, dtype, rank)))
        return entry[1]  # type: ignore[no-any-return]

    def size(self, size: Size) -> ir.Expr:
        if isinstance(size, int):
            return build.const(size)
        return self._inputs.setdefault(size, (size, ir.Var("size", int64)))[1]  # type: ignore[no-any-return]

    def finish(
        self, axes: tuple[ir.Var, ...] | None, results: Sequence[ir.Expr]
    ) -> tuple[Formula, list[Any]]:
        """The formula, and the input for each of its parameters."""
        inputs = self._inputs.values()
        parameters = tuple(parameter for _, parameter in inputs)
        formula = Formula(axes, parameters, tuple(self.body), tuple(results))
        return formula, [operand for operand, _ in inputs]

    @contextlib.contextmanager
    def scope(self) -> Iterator[list[ir.Statement]]:
        """Collects a loop's or a branch's statements, whose values are forgotten after it."""
        outer = self.body, self._values
        self.body, self._values = [], dict(self._values)
        yield self.body
        self.body, self._values = outer

    def once(self, key: Hashable, emit: Callable[[], ir.Expr]) -> ir.Expr:
        """What `emit` gave for this key in an enclosing scope, or else what it gives now."""
        if key not in self._values:
            self._values[key] = emit()
        return self._values[key]

    def _define(self, key: Hashable, statement: ir.Assign | ir.Load | ir.Index) -> ir.Expr:
        value = self._values.setdefault(key, statement.target)
        if value is statement.target:
            self.body.append(statement)
        return value

    def named(self, value: ir.Expr, name: str = "value") -> ir.Expr:
        if not isinstance(value, ir.Call):
            return value
        return self._define(value, ir.Assign(ir.Var(name, value.dtype), value))

    def load(self, array: ir.Array, index: Indexes) -> ir.Expr:
        target = ir.Var(f"{array.name}_value", array.dtype)
        return self._define((array, index), ir.Load(target, array, index))

    def checked_index(self, value: ir.Expr, extent: ir.Expr, message: Message | None) -> ir.Expr:
        check = ir.Index(ir.Var("index", int64), value, extent, message, wraps=False)
        return self._define((value, extent), check)

    def choose(self, condition: ir.Expr, chosen: Arm, otherwise: Arm) -> ir.Expr:
        """A conditional expression. Only the arm that is chosen may read memory or fault."""
        statements = [*chosen[0], *otherwise[0]]
        assignments = [statement for statement in statements if isinstance(statement, ir.Assign)]
        if len(assignments) == len(statements):
            for assignment in assignments:
                self._values.setdefault(assignment.value, assignment.target)
            self.body += assignments
            return self.named(build.select(condition, chosen[1], otherwise[1]))
        choice = ir.Var("choice", chosen[1].dtype)
        arms = ((*body, ir.Assign(choice, value)) for body, value in (chosen, otherwise))
        self.body.append(ir.If(condition, *arms))
        return choice

    def inline(
        self,
        formula: Formula,
        readers: Sequence[Reader],
        indexes: Sequence[ir.Expr] = (),
        *,
        is_moved: bool = False,
    ) -> list[ir.Expr]:
        """Emit a formula's body for one point, and return its results.

        With `is_moved` this is the body's only copy, so it keeps its variables, which is quicker.
        """
        reader_of: dict[Any, Reader] = dict(zip(formula.parameters, readers, strict=True))
        values = dict(zip(formula.axes or (), indexes, strict=False))
        values |= {size: read(()) for size, read in reader_of.items() if isinstance(size, ir.Var)}

        def copy(expr: ir.Expr) -> ir.Expr:
            return walk.substitute(expr, values)

        def copy_arm(arm: ir.Body) -> Arm:
            *_, last = arm
            assert isinstance(last, ir.Assign)
            with self.scope() as statements:
                copy_body(arm[:-1])
            return statements, copy(last.value)

        def copy_body(body: ir.Body) -> None:
            for statement in body:
                match statement:
                    case ir.Assign(target, old) if is_moved:
                        new = copy(old)
                        kept = statement if new is old else ir.Assign(target, new)
                        values[target] = self._define(new, kept)
                    case ir.Assign(target, old):
                        values[target] = self.named(copy(old), target.name)
                    case ir.Load(target, array, index):
                        values[target] = reader_of[array](tuple(map(copy, index)))
                    case ir.Index(target, old, extent, message):
                        values[target] = self.checked_index(copy(old), copy(extent), message)
                    case ir.Check(condition, message):
                        self.body.append(ir.Check(copy(condition), message))
                    case ir.If(condition, (*_, ir.Assign(target)) as chosen, otherwise):
                        arms = copy_arm(chosen), copy_arm(otherwise)
                        values[target] = self.choose(copy(condition), *arms)

        copy_body(formula.body)
        return [*map(copy, formula.results)]


def identity(operand: Any) -> Hashable:
    """Equal for two operands that one parameter can stand for."""
    if not isinstance(operand, DeviceArray):
        return id(operand)  # so that the code does not depend on which constants are equal
    steps = (
        (n, stride * (n > 1)) for n, stride in zip(operand.shape, operand.strides, strict=True)
    )
    # Two arguments that are the same array in this call need not be in the next.
    return id(operand.owner), operand.address, operand.kind, *steps


@functools.cache
def elementwise(name: str, dtype: DType, *operands: DType | ir.Const) -> Formula:
    """An elementwise function or COPY, converted to `dtype`. Each DType stands for an input."""
    builder = FormulaBuilder()
    values = [
        builder.load(builder.array(k, "x", operand, 0), ())
        if isinstance(operand, DType)
        else operand
        for k, operand in enumerate(operands)
    ]
    result = values[0]
    if name != COPY:
        types, result_type = function_signature(name, *(value.dtype for value in values))
        args = tuple(map(build.cast, values, types))
        builder.body += build.domain_checks(FUNCTIONS[name], args[-1])
        result = builder.named(build.apply(FUNCTIONS[name], args, result_type), f"{name}_value")
    return builder.finish(None, [builder.named(build.cast(result, dtype), f"{name}_value")])[0]


@functools.cache
def difference_of_products(dtype: DType, *types: DType) -> Formula:
    """`a * b - c * d` in `dtype`, for inputs of these four `types`."""
    builder = FormulaBuilder()
    arrays = [builder.array(k, "x", own, 0) for k, own in enumerate(types)]
    a, b, c, d = (build.cast(builder.load(array, ()), dtype) for array in arrays)
    value = build.call("subtract", build.call("multiply", a, b), build.call("multiply", c, d))
    return builder.finish(None, [builder.named(value)])[0]


@functools.cache
def unchanged(*types: DType) -> Formula:
    """The pointwise formula whose results are its inputs."""
    builder = FormulaBuilder()
    arrays = [builder.array(k, "x", dtype, 0) for k, dtype in enumerate(types)]
    return builder.finish(None, [builder.load(array, ()) for array in arrays])[0]


@functools.cache
def rolled(dtype: DType, shifts: tuple[int, ...]) -> Formula:
    """The pointwise formula whose result is its input, rolled along each axis."""
    builder = FormulaBuilder()
    element = builder.load(builder.array(0, "x", dtype, 0), tuple(map(build.const, shifts)))
    return builder.finish(None, [element])[0]
