"""Builds the IR's accumulators from a launch's reducers and a workunit's updates."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from pkport import _core, dtypes
from pkport.dtypes import DType, bool_, int64, uint64
from pkport.ir import build, reducers, scaled_products
from pkport.ir.messages import Slot, fault
from pkport.ir.nodes import Accumulator, Assign, If
from pkport.ir.primitives import PRIMITIVES
from pkport.translator.binding import classes, type_hints
from pkport.translator.binding.reads import Expect
from pkport.translator.builder import IRBuilder, close_gaps
from pkport.translator.frame import Frame
from pkport.translator.language import calls, indexing
from pkport.translator.parallelism import updates
from pkport.translator.parallelism.accumulation import (
    FIRST_GUESS,
    Accumulation,
    AccumulatorLeaf,
    Fields,
    Guess,
    Shape,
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
        reducer = self.reducer and self.reducer.value
        return reducer if reducer is None or isinstance(reducer, type) else type(reducer)


def is_reducer(value: object) -> bool:
    return issubclass(value if isinstance(value, type) else type(value), reducers.BaseReducer)


def request_for(frame: Frame, reducer: PythonObject) -> ReductionRequest:
    if isinstance(reducer.value, type):
        frame.reads.pin(reducer)
        return ReductionRequest(reducer)
    destination = frame.reads.attribute(reducer, "result")
    return ReductionRequest(reducer, destination=None if destination == NONE else destination)


def until_types_settle(attempt: Callable[[Iterator[Guess]], tuple[T, Sequence[Accumulation]]]) -> T:
    """Repeat `attempt` until each accumulator, at first a Python int, has the type of its terms."""
    tried: list[list[Guess]] = [[]]
    while True:
        result, accumulations = attempt(iter(tried[-1]))
        leaves = [leaf for total in accumulations for leaf in total.leaves]
        guesses = [leaf.next_guess() for leaf in leaves]
        if guesses == [leaf.guess for leaf in leaves] or guesses in tried:
            return result
        tried.append(guesses)


def begin(
    frame: Frame,
    name: str,
    annotation: Any,
    request: ReductionRequest,
    guesses: Iterator[Guess],
    may_read: bool,
    in_order: bool = False,
) -> Accumulation:
    """Make `name` an accumulator of `frame`. `in_order` says that the items run one by one."""
    out, kind, reducer = frame.out, request.kind, request.reducer
    declared = type_hints.scalar_type(annotation)
    if reducer and not isinstance(reducer.value, type):
        asked = frame.reads.opaque(reducer, "dtype", Expect.EQUAL).value
        declared = declared if asked is None else dtypes.as_dtype(asked)

    def leaf(
        label: str, op: str | None, start: Scalar | None = None, dtype: DType | None = declared
    ) -> AccumulatorLeaf:
        guess = next(guesses, FIRST_GUESS)
        return AccumulatorLeaf(label, op, (dtype, False) if dtype else guess, bool(dtype), start)

    if kind is None or kind.ops:
        any_form = in_order and bool(request.initial)
        syntax = updates.find(frame.source, name, frame.outer_object, any_form=any_form)
        if kind and syntax.pure and syntax.op not in kind.ops:
            out.refuse(
                f"'{name}' is updated with {syntax.op}, which pk.{kind.__name__} does not do",
                "Change one or the other.",
            )
        op = syntax.op if syntax.pure or not kind else kind.ops[0]
        is_logical = bool(kind and kind.is_logical)
        element = functools.partial(leaf, name, op, dtype=bool_ if is_logical else declared)
        key = frame.source.file, frame.source.node.lineno, frame.source.node.col_offset, name
        lengths = out.retry.array_totals.get(key)
        shape = _array_of(element, lengths) if lengths else element()
        accumulation = Accumulation(
            name, shape, _join_by_operators, syntax, may_read, is_logical, key=key
        )
    elif issubclass(kind, reducers.MinMax):
        ends = leaf("min_val", "min"), leaf("max_val", "max")
        shape = Fields(ends, reducers.MinMaxValue._fields, True, make=reducers.MinMaxValue._make)
        accumulation = Accumulation(name, shape, _join_by_operators)
    elif issubclass(kind, reducers.MinMaxLoc):
        ends = leaf("min_val", "min"), leaf("max_val", "max")
        places = (leaf(label, None, Literal(-1), int64) for label in ("min_loc", "max_loc"))
        value = reducers.MinMaxLocValue
        shape = Fields((*ends, *places), value._fields, True, make=value._make)
        accumulation = Accumulation(name, shape, _join_with_location)
    elif issubclass(kind, reducers.MinLoc | reducers.MaxLoc):
        op = "min" if issubclass(kind, reducers.MinLoc) else "max"
        pair = leaf("val", op), leaf("loc", None, Literal(-1), int64)
        shape = Fields(pair, reducers.ValLoc._fields, True, make=reducers.ValLoc._make)
        accumulation = Accumulation(name, shape, _join_with_location)
    else:
        if not (reducer and isinstance(reducer.value, reducers.Reducer)):
            out.wrong_type(
                f"pk.{kind.__name__} needs its arguments", "Write pk.Reducer(combine, identity)."
            )
        frame.reads.opaque(reducer, "key", Expect.EQUAL)
        identity = frame.reads.opaque(reducer, "identity")
        shape = _shape_of(frame, identity, name, leaf)
        combine = frame.reads.attribute(reducer, "combine")
        join = functools.partial(_join_by_function, frame, combine)
        accumulation = Accumulation(name, shape, join, keeps_order=True)
    frame.accumulations[name] = accumulation
    return accumulation


def _array_of(element: Callable[[], AccumulatorLeaf], lengths: tuple[int, ...]) -> Shape:
    leaves = tuple(element() for _ in range(math.prod(lengths)))
    dtype = leaves[0].dtype.dtype

    return Fields(leaves, make=functools.partial(_make_array, dtype, lengths), lengths=lengths)


def _make_array(dtype: Any, lengths: tuple[int, ...], items: Sequence[Any]) -> Any:
    if isinstance(items[0], _core.ViewBase):  # a recorded launch gives a View for each number
        xp = items[0].__array_namespace__()  # type: ignore[attr-defined]
        return xp.reshape(xp.stack(list(items)), lengths)
    return np.array(items, dtype).reshape(lengths)


def _shape_of(
    frame: Frame, identity: PythonObject, name: str, leaf: Callable[..., AccumulatorLeaf]
) -> Shape:
    """The shape of a pk.Reducer's accumulator, which is that of its identity."""
    value = identity.value
    if isinstance(value, np.generic):
        return leaf(name, None, Number(build.const(value, dtypes.as_dtype(value.dtype))), None)
    if type(value) in dtypes.OF_PYTHON:
        return leaf(name, None, Literal(value), None)
    if isinstance(value, tuple):
        items = (_shape_of(frame, PythonObject(item, None, name), name, leaf) for item in value)
        names, make = getattr(value, "_fields", ()), getattr(value, "_make", tuple)
        return Fields(tuple(items), names, make=make)
    if not classes.is_classtype(type(value)):
        raise TypeError(f"a Reducer's identity is a number, a tuple or a classtype, not {value!r}")
    annotations, fields = classes.members_of(type(value)), dict[str, Shape]()
    for field, member in vars(value).items():
        if dtype := type_hints.scalar_type(annotations.get(field)):
            fields[field] = leaf(field, None, Number(build.const(dtype(member), dtype)), dtype)
        else:
            fields[field] = _shape_of(frame, frame.reads.opaque(identity, field), field, leaf)

    def make_struct(items: Sequence[Any]) -> Any:
        result = copy.copy(value)
        vars(result).update(zip(fields, items, strict=True))
        return result

    cls = frame.reads.opaque(identity, "__class__")
    return Fields(tuple(fields.values()), tuple(fields), True, cls, make_struct)


def _join_by_operators(accumulation: Accumulation, out: IRBuilder) -> None:
    for leaf in accumulation.leaves:
        if exponent := leaf.exponent:
            out.emit(*scaled_products.join(leaf.var, exponent.var, leaf.other, exponent.other))
        else:
            out.emit(Assign(leaf.var, build.call(str(leaf.op), leaf.var, leaf.other)))


def _join_with_location(accumulation: Accumulation, out: IRBuilder) -> None:
    """The join of MinLoc, MaxLoc and MinMaxLoc. Of equal values, the lower index wins."""
    leaves, count = accumulation.leaves, len(accumulation.leaves) // 2
    for val, loc in zip(leaves[:count], leaves[count:], strict=True):
        is_better = build.compare("less" if val.op == "min" else "greater", val.other, val.var)
        # As an unsigned number, the -1 of an accumulator that has seen nothing is the highest.
        is_earlier = build.compare("less", *(build.cast(k, uint64) for k in (loc.other, loc.var)))
        is_tie = build.compare("equal", val.other, val.var)
        wins = build.either(is_better, build.both(is_tie, is_earlier))
        out.emit(If(wins, (Assign(val.var, val.other), Assign(loc.var, loc.other))))


def _join_by_function(
    frame: Frame, combine: Value | None, accumulation: Accumulation, out: IRBuilder
) -> None:
    other = as_value(accumulation.shape, lambda leaf: Number(leaf.other, leaf.weak))
    accumulation.set(out, calls.call(frame, combine or NONE, (accumulation.result(out), other), {}))


def build_accumulator(frame: Frame, accumulations: Sequence[Accumulation]) -> Accumulator | None:
    """The IR's one Accumulator for all of a launch's accumulators, if it has any."""
    if not accumulations:
        return None
    out = frame.out
    leaves = [kept for total in accumulations for leaf in total.leaves for kept in leaf.stored]
    for leaf in leaves:
        if leaf.op and not PRIMITIVES[leaf.op].takes(leaf.var.dtype):
            out.wrong_type(
                f"'{leaf.name}' holds {leaf.dtype}, which cannot be reduced by {leaf.op}",
                "Give the accumulator another type, or use a pk.Reducer.",
            )
    with out.into() as join:
        for accumulation in accumulations:
            accumulation.join(accumulation, out)
    return Accumulator(
        variables=tuple(leaf.var for leaf in leaves),
        identity=tuple(leaf.identity(out) for leaf in leaves),
        others=tuple(leaf.other for leaf in leaves),
        join=close_gaps(join),
        results=tuple(leaf.dtype for leaf in leaves),
        is_free=any(accumulation.updates is None for accumulation in accumulations),
        keeps_order=any(accumulation.keeps_order for accumulation in accumulations),
        is_single=len(accumulations) == 1,
        mantissas=tuple(leaf.var for leaf in leaves if leaf.exponent),
    )


def finish(frame: Frame, accumulation: Accumulation, destination: Value | None) -> None:
    """Emit what runs once after a reduction, such as the store of its result into a View."""
    out, leaves = frame.out, accumulation.leaves
    for leaf in leaves:
        if leaf.exponent:  # the launch returns the mantissa, so that takes the whole value
            out.emit(*leaf.assign(build.cast(leaf.value, leaf.var.dtype)))
    if destination is None:
        return
    if not (isinstance(destination, ArrayRef) and destination.rank <= 1):
        raise TypeError(
            f"a reduction's result goes into a View of rank 0 or 1, not {describe(destination)}"
        )
    count = len(leaves)
    if destination.rank or count > 1:
        length = destination.axes[0].length if destination.rank else build.const(1)
        message = fault(ValueError, f"the result has {count} number(s), and its View has ", Slot())
        with out.into(frame.context.setup):
            out.check(build.compare("equal", length, build.const(count)), message, length)
    for k, leaf in enumerate(leaves if destination.rank else leaves[:1]):
        place = ArrayRef(destination.array, (build.const(k),) * destination.rank, ())
        indexing.store(out, place, Number(build.cast(leaf.var, leaf.dtype)))


def result_shaper(shapes: Sequence[Shape]) -> Callable[[Sequence[Any]], Any] | None:
    """The function from the accumulators' numbers to the launch's result. None for one number."""
    match shapes:
        case [AccumulatorLeaf(exponent=None)] | []:
            return None
        case [AccumulatorLeaf()]:
            return operator.itemgetter(0)
    return functools.partial(_python_result, shapes)


def _python_result(shapes: Sequence[Shape], numbers: Sequence[Any]) -> Any:
    remaining = iter(numbers)

    def result(shape: Shape) -> Any:
        if isinstance(shape, Fields):
            return shape.make([result(item) for item in shape.items])
        number, *_ = (next(remaining) for _ in shape.stored)
        return number

    results = tuple(map(result, shapes))
    return results if len(results) > 1 else results[0]
