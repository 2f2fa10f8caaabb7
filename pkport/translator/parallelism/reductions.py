"""From a launch's reducers and a workunit's updates to the accumulators of the IR."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pkport import dtypes
from pkport.dtypes import bool_, int64
from pkport.ir import build, reducers
from pkport.ir.messages import Slot, fault
from pkport.ir.nodes import Accumulator, Assign, If, Var
from pkport.ir.primitives import PRIMITIVES
from pkport.translator.binding import classes, type_hints
from pkport.translator.binding.reads import Expect
from pkport.translator.builder import IRBuilder, close_gaps
from pkport.translator.frame import Frame
from pkport.translator.language import indexing
from pkport.translator.parallelism import updates
from pkport.translator.parallelism.accumulation import (
    FIRST_GUESS,
    Accumulation,
    AccumulatorLeaf,
    Fields,
    Guess,
    as_value,
)
from pkport.translator.values import (
    NONE,
    ArrayRef,
    Literal,
    Number,
    PythonObject,
    Scalar,
    Value,
    describe,
    leaves,
)

T = TypeVar("T")


@dataclass(frozen=True)
class ReductionRequest:
    """What a launch says of one accumulator."""

    reducer: PythonObject | None = None  # an instance of a reducer, or its class
    initial: Value | None = None
    destination: Value | None = None

    @property
    def kind(self) -> Any:
        found = self.reducer and self.reducer.value
        return found if found is None or isinstance(found, type) else type(found)


def is_reducer(value: object) -> bool:
    return isinstance(value, reducers.BaseReducer) or (
        isinstance(value, type) and issubclass(value, reducers.BaseReducer)
    )


def wish_of(frame: Frame, reducer: PythonObject) -> ReductionRequest:
    if isinstance(reducer.value, type):
        frame.reads.pin(reducer)
        return ReductionRequest(reducer)
    destination = frame.reads.attribute(reducer, "result")
    return ReductionRequest(reducer, destination=None if destination == NONE else destination)


def until_types_settle(attempt: Callable[[Iterator[Guess]], tuple[T, Sequence[Accumulation]]]) -> T:
    """An accumulator starts as a Python int, and takes on the type of what goes into it."""
    tried: list[list[Guess]] = [[]]
    while True:
        result, accumulations = attempt(iter(tried[-1]))
        parts = [part for each in accumulations for part in each.parts]
        wanted = [part.wanted_type() for part in parts]
        if wanted == [part.guess for part in parts] or wanted in tried:
            return result
        tried.append(wanted)


def begin(
    frame: Frame,
    name: str,
    annotation: Any,
    wish: ReductionRequest,
    guesses: Iterator[Guess],
    *,
    may_read: bool,
    any_form: bool = False,
) -> Accumulation:
    """Make `name` an accumulator of `frame`."""
    out, kind = frame.out, wish.kind
    declared = type_hints.scalar_type(annotation)
    if wish.reducer and not isinstance(wish.reducer.value, type):
        asked = frame.reads.opaque(wish.reducer, "dtype", Expect.EQUAL).value
        declared = declared if asked is None else dtypes.as_dtype(asked)

    def part(
        label: str,
        op: str | None,
        start: Scalar | None = None,
        dtype: dtypes.DType | None = declared,
    ) -> AccumulatorLeaf:
        guess = next(guesses, FIRST_GUESS)
        return AccumulatorLeaf(label, op, (dtype, False) if dtype else guess, bool(dtype), start)

    if kind is None or kind.ops:
        found = updates.find(frame.source, name, frame.outer_object, any_form=any_form)
        if kind and found.pure and found.op not in kind.ops:
            out.refuse(
                f"'{name}' is updated with {found.op}, which pk.{kind.__name__} does not do",
                "Change one or the other.",
            )
        op = found.op if found.pure or not kind else kind.ops[0]
        is_logical = bool(kind and kind.is_logical)
        shape: Fields | AccumulatorLeaf = part(name, op, dtype=bool_ if is_logical else declared)
        made = Accumulation(name, shape, found, may_read, is_logical, _join_by_operators)
    elif issubclass(kind, reducers.MinMax):
        ends = part("min_val", "min"), part("max_val", "max")
        shape = Fields(ends, reducers.MinMaxValue._fields, True, make=reducers.MinMaxValue._make)
        made = Accumulation(name, shape, None, True, join=_join_by_operators)
    elif issubclass(kind, reducers.MinLoc | reducers.MaxLoc):
        both = (
            part("val", "min" if issubclass(kind, reducers.MinLoc) else "max"),
            part("loc", None, Literal(-1), int64),
        )
        shape = Fields(both, reducers.ValLoc._fields, True, make=reducers.ValLoc._make)
        made = Accumulation(name, shape, None, True, join=_join_located)
    else:
        if not (wish.reducer and isinstance(wish.reducer.value, reducers.Reducer)):
            out.wrong_type(
                f"pk.{kind.__name__} needs its arguments", "Write pk.Reducer(combine, identity)."
            )
        frame.reads.opaque(wish.reducer, "key", Expect.EQUAL)
        identity = frame.reads.opaque(wish.reducer, "identity")
        shape = _shape_of(
            frame, identity, name, lambda label, start: part(label, None, start, None)
        )
        combine = frame.reads.attribute(wish.reducer, "combine")
        made = Accumulation(
            name,
            shape,
            None,
            True,
            join=functools.partial(_join_by_function, frame, combine),
            keeps_order=True,
        )
    frame.accumulations[name] = made
    return made


def _shape_of(
    frame: Frame, identity: PythonObject, name: str, part: Callable[[str, Scalar], AccumulatorLeaf]
) -> Fields | AccumulatorLeaf:
    value = identity.value
    if isinstance(value, np.generic):
        return part(name, Number(build.const(value, dtypes.as_dtype(value.dtype))))
    if type(value) in dtypes.OF_PYTHON:
        return part(name, Literal(value))
    if isinstance(value, tuple):
        items = (_shape_of(frame, PythonObject(each, None, name), name, part) for each in value)
        return Fields(
            tuple(items), getattr(value, "_fields", ()), make=getattr(value, "_make", tuple)
        )
    if not classes.is_classtype(type(value)):
        raise TypeError(f"a Reducer's identity is a number, a tuple or a classtype, not {value!r}")
    annotations, fields = classes.members_of(type(value)).annotations, {}
    for field, each in vars(value).items():
        dtype = type_hints.scalar_type(annotations.get(field))
        inner = (
            PythonObject(dtype(each), None, field) if dtype else frame.reads.opaque(identity, field)
        )
        fields[field] = _shape_of(frame, inner, field, part)
        if dtype and isinstance(found := fields[field], AccumulatorLeaf):
            fields[field] = AccumulatorLeaf(field, None, (dtype, False), True, found.start)

    def make(items: Sequence[Any]) -> Any:
        result = copy.copy(value)
        vars(result).update(zip(fields, items, strict=True))
        return result

    return Fields(
        tuple(fields.values()), tuple(fields), True, frame.reads.opaque(identity, "__class__"), make
    )


def _variables(value: Value) -> list[Var]:
    return [leaf.expr for leaf in leaves(value) if isinstance(leaf.expr, Var)]


def _join_by_operators(accumulation: Accumulation, out: IRBuilder, other: Value) -> None:
    for part in accumulation.parts:
        out.emit(*part.joined())


def _join_located(accumulation: Accumulation, out: IRBuilder, other: Value) -> None:
    (val, loc), (other_val, other_loc) = (
        (part.var for part in accumulation.parts),
        _variables(other),
    )
    is_better = build.compare(
        "less" if accumulation.parts[0].op == "min" else "greater", other_val, val
    )
    # As an unsigned number, the -1 of an accumulator that has seen nothing is the highest.
    is_earlier = build.compare(
        "less", *(build.cast(each, dtypes.uint64) for each in (other_loc, loc))
    )
    wins = build.either(is_better, build.both(build.compare("equal", other_val, val), is_earlier))
    out.emit(If(wins, (Assign(val, other_val), Assign(loc, other_loc))))


def _join_by_function(
    frame: Frame, combine: Value | None, accumulation: Accumulation, out: IRBuilder, other: Value
) -> None:
    from pkport.translator.language.calls import call

    own = as_value(
        accumulation.shape, lambda part: Number(out.variable(part.name, part.var), part.weak)
    )
    accumulation.set(out, call(frame, combine or NONE, (own, other), {}))


def described(frame: Frame, accumulations: Sequence[Accumulation]) -> Accumulator:
    """All of a launch's accumulators as one."""
    out = frame.out
    parts = [stored for each in accumulations for part in each.parts for stored in part.stored]
    for part in parts:
        if part.op and not PRIMITIVES[part.op].takes(part.var.dtype):
            out.wrong_type(
                f"'{part.name}' holds {part.dtype}, which cannot be reduced by {part.op}",
                "Give the accumulator another type, or use a pk.Reducer.",
            )
    with out.into() as join:
        for each in accumulations:
            assert each.join
            each.join(each, out, as_value(each.shape, lambda part: Number(part.other, part.weak)))
    return Accumulator(
        variables=tuple(part.var for part in parts),
        identity=tuple(part.identity(out) for part in parts),
        others=tuple(part.other for part in parts),
        join=close_gaps(join),
        results=tuple(part.dtype for part in parts),
        is_free=any(each.updates is None for each in accumulations),
        keeps_order=any(each.keeps_order for each in accumulations),
        is_single=len(accumulations) == 1,
        mantissas=tuple(part.var for part in parts if part.exponent),
    )


def unscale(out: IRBuilder, accumulation: Accumulation) -> None:
    """Leaves each floating-point product's value in its mantissa, which the launch returns."""
    for part in accumulation.parts:
        if part.exponent:
            out.emit(*part.assigned(part.value))


def store_result(frame: Frame, accumulation: Accumulation, destination: Value) -> None:
    """Into a View with one element for each part, or of rank 0."""
    out, parts = frame.out, accumulation.parts
    if not (isinstance(destination, ArrayRef) and destination.rank <= 1):
        raise TypeError(
            f"a reduction's result goes into a View of rank 0 or 1, not {describe(destination)}"
        )
    values = [Number(build.cast(part.var, part.dtype)) for part in parts]
    if destination.rank or len(parts) > 1:
        length = destination.axes[0].length if destination.rank else build.const(1)
        with out.into(frame.context.setup):
            message = fault(
                ValueError, f"the result has {len(parts)} number(s), and its View has ", Slot()
            )
            out.check(build.compare("equal", length, build.const(len(parts))), message, length)
    for k, value in enumerate(values[: None if destination.rank else 1]):
        place = ArrayRef(destination.array, (build.const(k),) * destination.rank, ())
        indexing.store(out, place, value)


def result_shaper(
    shapes: Sequence[Fields | AccumulatorLeaf],
) -> Callable[[Sequence[Any]], Any] | None:
    """From the accumulators' numbers to the launch's result; None where that is the one number."""
    match shapes:
        case [AccumulatorLeaf(exponent=None)] | []:
            return None
        case [AccumulatorLeaf()]:
            return operator.itemgetter(0)
    return functools.partial(_python_result, shapes)


def _python_result(shapes: Sequence[Fields | AccumulatorLeaf], numbers: Sequence[Any]) -> Any:
    remaining = iter(numbers)

    def result(shape: Fields | AccumulatorLeaf) -> Any:
        if isinstance(shape, Fields):
            return shape.make([result(item) for item in shape.items])
        number, *_ = (next(remaining) for _ in shape.stored)
        return number

    found = tuple(map(result, shapes))
    return found if len(found) > 1 else found[0]
