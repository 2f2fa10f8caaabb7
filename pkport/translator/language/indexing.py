"""Subscripts, attributes and iteration, on Views, tuples and Python objects."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pkport.dtypes import int64
from pkport.ir import build
from pkport.ir.build import const
from pkport.ir.hierarchy import ScratchView
from pkport.ir.messages import Slot, fault, index_fault
from pkport.ir.nodes import Const, Expr, If, Index, Storage, Store, Var
from pkport.translator.binding import classes, type_hints
from pkport.translator.builder import IRBuilder
from pkport.translator.frame import Frame
from pkport.translator.language import lists, ssa, structs
from pkport.translator.language.conversions import (
    as_int64,
    cast_value,
    convert_annotated,
    number,
    require_plain_access,
    scalar,
)
from pkport.translator.parallelism import teams
from pkport.translator.values import (
    NONE,
    ArrayRef,
    BuiltinMethod,
    Conflict,
    LazySequence,
    Literal,
    Number,
    PythonObject,
    Range,
    Slice,
    Struct,
    TeamValue,
    TupleValue,
    Value,
    ViewAxis,
    describe,
    is_number,
    product,
)


def locate(out: IRBuilder, base: ArrayRef, key: Value) -> ArrayRef:
    """The part of `base` that `key` selects, with every index checked."""
    keys = list(key.items if isinstance(key, TupleValue) else (key,))
    if Literal(...) in keys:
        gap = keys.index(Literal(...))
        keys[gap : gap + 1] = [Slice(NONE, NONE, NONE)] * (base.rank - len(keys) + 1)
    if len(keys) > base.rank:
        out.wrong_type(f"too many indexes for {describe(base)}", "Give it one for each axis.")
    if base.array.storage is Storage.LIST and any(isinstance(index, Slice) for index in keys):
        out.wrong_type(f"{describe(base)} cannot be sliced like this", "Index it item by item.")
    selected, kept = base, list[ViewAxis]()
    for k, (index, axis) in enumerate(zip(keys, base.axes, strict=False)):
        if isinstance(index, Slice):
            _refuse_window(out, base, axis, index)
            start, part = _slice_axis(out, axis, index)
            kept.append(part)
        else:
            start = _checked_index(out, base, axis, index)
        selected = selected.with_origin(axis, start, (*kept, *base.axes[k + 1 :]))
    return selected


def _checked_index(out: IRBuilder, base: ArrayRef, axis: ViewAxis, key: Value) -> Expr:
    value = number(out, key)
    if not value.dtype.is_integer:
        out.wrong_type(
            f"an index must be an integer, not {describe(value)}", "Convert it with int()."
        )
    index = value.expr if value.dtype.kind == "u" else build.cast(value.expr, int64)
    match index, axis.length:
        case Const(int(k)), Const(int(length)) if -length <= k < length:
            return const(k % length)
    message = index_fault(base.name, axis.number) if out.checked else None
    target = Var(index.name if isinstance(index, Var) else "index", int64)
    out.emit(Index(target, out.share(index), out.share(axis.length), message))
    return target


def _refuse_window(out: IRBuilder, base: ArrayRef, axis: ViewAxis, key: Slice) -> None:
    """Refuse `u[i - 1 : i + 2]` on a periodic axis: it would be clamped where `u[i - 1]` wraps."""
    is_periodic = base.array.windows and base.array.windows[axis.target].is_periodic
    if is_periodic and not all(isinstance(bound, Literal) for bound in (key.start, key.stop)):
        out.refuse(
            f"a slice does not wrap around axis {axis.number} of '{base.name}', which is periodic",
            "Loop over a range of indexes, which do.",
        )


def _slice_axis(out: IRBuilder, axis: ViewAxis, key: Slice) -> tuple[Expr, ViewAxis]:
    """Where a slice starts, and what is left of the axis. As in Python, its ends are clamped."""
    if key == Slice(NONE, NONE, NONE):
        return const(0), axis
    step = const(1) if key.step == NONE else as_int64(out, key.step, "a slice's step")
    if not isinstance(step, Const) or not step.value:
        out.refuse("a slice's step must be a constant other than 0", "Write it as a literal.")
    is_forward = step.value.real > 0
    low: Expr = const(0 if is_forward else -1)
    high = axis.length if is_forward else build.call("subtract", axis.length, const(1))

    def end(bound: Value, otherwise: Expr) -> Expr:
        if bound == NONE:
            return out.share(otherwise)
        k = out.share(as_int64(out, bound, "a slice's bound"))
        k = build.select(build.compare("less", k, const(0)), build.call("add", k, axis.length), k)
        return out.variable("bound", build.call("min", build.call("max", k, low), high))

    start, stop = map(end, (key.start, key.stop), (low, high) if is_forward else (high, low))
    length = out.variable("length", build.call("range_length", start, stop, step))
    return start, ViewAxis(axis.target, product(axis.step, step), length, axis.number)


def element(out: IRBuilder, base: Value, key: Value) -> ArrayRef:
    """The one element that an assignment or an atomic refers to."""
    if not isinstance(base, ArrayRef):
        out.wrong_type(f"cannot store into {describe(base)}", "Only a View's elements can be set.")
    target = locate(out, base, key)
    if target.rank:
        out.wrong_type(f"too few indexes for {describe(base)}", "Set one element at a time.")
    return target


def store(out: IRBuilder, target: ArrayRef, value: Value) -> None:
    dtype, term = target.array.dtype, scalar(out, value)
    require_plain_access(out, target)
    lists.widen_for(out, target, term)
    if target.array not in out.widened:
        out.emit(Store(target.array, target.origin, cast_value(out, term, dtype)))


def subscript(frame: Frame, base: Value, key: Value) -> Value:
    out = frame.out
    match base, key:
        case ArrayRef(), _:
            part = locate(out, base, key)
            return part if part.rank else scalar(out, part)
        case TupleValue(items), _:
            return pick(out, items, as_int64(out, key, "a tuple's index"), "tuple index")
        case PythonObject(ScratchView()), PythonObject():
            return PythonObject(frame.reads.pin(base)[frame.reads.pin(key)], None, base.name)
        case PythonObject(dict(), _, name), Literal(constant):
            if item := frame.reads.item(base, constant, f"{name}[{constant!r}]"):
                return item
            out.fail(fault(KeyError, f"{name} has no key {constant!r}"))
    subject = describe(base)
    if isinstance(base, Number) and isinstance(base.expr, Var):
        subject = f"'{base.expr.name}' ({subject})"
    out.wrong_type(f"{subject} cannot be indexed", "Pass a View, an array or a tuple.")


def pick(out: IRBuilder, items: Sequence[Value], index: Expr, subject: str) -> Value:
    """`items[index]`. For a run-time index, this emits an If for each item."""
    count = len(items)
    message = fault(IndexError, f"{subject} ", Slot(), f" is out of range for length {count}")
    if isinstance(index, Const) or not items:
        if not (isinstance(index, Const) and -count <= index.value.real < count):
            out.fail(message, index)
        return items[int(index.value.real)]
    index = out.share(index)
    above = build.compare("greater_equal", index, const(-count))
    out.check(build.both(above, build.compare("less", index, const(count))), message, index)
    index = out.variable("index", build.call("remainder", index, const(count)))
    result = ssa.holder("item", items)
    if isinstance(result, Conflict):
        out.wrong_type(
            "a tuple of unlike items needs a constant index",
            "Loop over the tuple itself, or unpack it.",
        )
    for k, item in enumerate(items):
        with out.into() as body:
            ssa.mark_aliases(result, item, {}, -1)
            ssa.copy(out, result, item)
        out.emit(If(build.compare("equal", index, const(k)), tuple(body)))
    return result


def shape(base: ArrayRef) -> TupleValue:
    return TupleValue(tuple(Number(axis.length, weak=True) for axis in base.axes))


def member_of(frame: Frame, owner: PythonObject, name: str) -> Value | None:
    """An attribute of a Python object. A functor's member is converted by its annotation."""
    value = frame.reads.attribute(owner, name)
    annotation = classes.members_of(type(owner.value)).get(name)
    if value and is_number(value) and (dtype := type_hints.scalar_type(annotation)):
        return Number(convert_annotated(frame.out, value, dtype), weak=annotation is int)
    return value


def attribute(frame: Frame, base: Value, name: str) -> Value:
    out = frame.out
    match base, name:
        case ArrayRef(), "shape":
            return shape(base)
        case ArrayRef(), "ndim":
            return Literal(base.rank)
        case ArrayRef(), "size":
            lengths = (axis.length for axis in base.axes)
            return Number(functools.reduce(product, lengths, build.ONE), weak=True)
        case ArrayRef(), "extent" | "rank":
            return BuiltinMethod(base, name)
        case ArrayRef(array), "dtype":
            return PythonObject(array.dtype, None, name)
        case Number(weak=False), "dtype":
            return PythonObject(base.dtype, None, name)
        case TupleValue(items, fields), _ if name in fields:
            return items[fields.index(name)]
        case PythonObject(), _:
            if member := member_of(frame, base, frame.mangle(name)):
                return member
        case Struct(), _:
            if member := structs.member(frame, base, frame.mangle(name)):
                return member
        case TeamValue(), _ if name in teams.METHODS:
            return BuiltinMethod(base, name)
        case _, "real" | "imag" if is_number(base):
            value = number(out, base)
            return Number((build.real if name == "real" else build.imag)(value.expr), value.weak)
        case _, "conjugate" | "conj" | "item" | "astype" if is_number(base):
            return BuiltinMethod(base, name)
    out.wrong_type(
        f"{describe(base)} has no attribute '{name}' that a workunit can use",
        "Views have shape, size, ndim, dtype and extent(); numbers have real and imag.",
    )


def as_sequence(out: IRBuilder, value: Value) -> LazySequence:
    """Anything that a `for` can iterate over, as a length and a way to get each item."""
    match value:
        case LazySequence():
            return value
        case TupleValue(items):
            return LazySequence(const(len(items)), lambda k: pick(out, items, k, "tuple index"))
        case ArrayRef(axes=(first, *others)):

            def row(k: Expr) -> Value:
                part = value.with_origin(first, out.share(k), others)
                return part if part.rank else scalar(out, part)

            return LazySequence(first.length, row)
        case Range(start, stop, step):
            length = out.share(build.call("range_length", start, stop, step))
            return LazySequence(
                length,
                lambda k: Number(build.call("add", start, build.call("multiply", k, step)), True),
            )
    out.wrong_type(
        f"cannot loop over {describe(value)}", "Loop over range(...), a View or a tuple."
    )


def as_tuple(out: IRBuilder, value: Value) -> Value:
    """The items that a list holds now. Any other value stays as it is."""
    if isinstance(value, ArrayRef) and value.array.storage is Storage.LIST:
        sequence = as_sequence(out, value)
        assert isinstance(sequence.length, Const)
        length = int(sequence.length.value.real)
        return TupleValue(tuple(sequence.item(const(k)) for k in range(length)))
    return value


def unpack(out: IRBuilder, value: Value, count: int) -> Sequence[Value]:
    """The items of `a, b = value`."""
    message = fault(ValueError, "cannot unpack ", Slot(), f" values into {count} names")
    if isinstance(value, TupleValue):
        if len(value.items) != count:
            out.fail(message, const(len(value.items)))
        return value.items
    sequence = as_sequence(out, value)
    out.check(build.compare("equal", sequence.length, const(count)), message, sequence.length)
    return [sequence.item(const(k)) for k in range(count)]
