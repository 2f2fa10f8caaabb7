"""Subscripts, attributes and iteration, on Views, tuples and Python objects."""

from __future__ import annotations

from collections.abc import Sequence

from pkport.dtypes import int64
from pkport.ir import build
from pkport.ir.build import const
from pkport.ir.messages import Slot, fault, index_fault
from pkport.ir.nodes import Const, Expr, Extent, If, Index, Store, Var
from pkport.translator import scopes
from pkport.translator.conversions import number, position, scalar, stored
from pkport.translator.emitter import Emitter
from pkport.translator.frame import Frame
from pkport.translator.values import (
    ArrayRef,
    Conflict,
    Group,
    Host,
    Literal,
    Method,
    Number,
    Range,
    Series,
    Value,
    describe,
    is_number,
)


def locate(out: Emitter, base: ArrayRef, key: Value) -> ArrayRef:
    """The part of `base` that `key` selects, with every index checked."""
    keys = key.items if isinstance(key, Group) else (key,)
    if keys == (Literal(...),):
        return base
    if len(keys) > base.rank:
        out.wrong_type(f"too many indexes for {describe(base)}", "Give it one for each axis.")
    prefix = list(base.prefix)
    for each in keys:
        value = number(out, each)
        if not value.dtype.is_integer:
            out.wrong_type(
                f"an index must be an integer, not {describe(value)}", "Convert it with int()."
            )
        index = value.expr if value.dtype.kind == "u" else build.cast(value.expr, int64)
        message = index_fault(base.array.name, len(prefix)) if out.checked else None
        target = Var(index.name if isinstance(index, Var) else "index", int64)
        out.emit(Index(target, out.share(index), Extent(base.array, len(prefix)), message))
        prefix.append(target)
    return ArrayRef(base.array, tuple(prefix))


def element(out: Emitter, base: Value, key: Value) -> ArrayRef:
    """The one element that an assignment or an atomic refers to."""
    if not isinstance(base, ArrayRef):
        out.wrong_type(f"cannot store into {describe(base)}", "Only a View's elements can be set.")
    found = locate(out, base, key)
    if found.rank:
        out.wrong_type(f"too few indexes for {describe(base)}", "Set one element at a time.")
    return found


def store(out: Emitter, target: ArrayRef, value: Value) -> None:
    out.emit(Store(target.array, target.prefix, stored(out, value, target.array.dtype)))


def subscript(frame: Frame, base: Value, key: Value) -> Value:
    out = frame.out
    match base, key:
        case ArrayRef(), _:
            found = locate(out, base, key)
            return found if found.rank else scalar(out, found)
        case Group(items), _:
            return pick(out, items, position(out, key, "a tuple's index"), "tuple index")
        case Host(dict(), _, name), Literal(constant):
            if found_item := frame.reads.item(base, constant, f"{name}[{constant!r}]"):
                return found_item
            out.fail(fault(KeyError, f"{name} has no key {constant!r}"))
    named = isinstance(base, Number) and isinstance(base.expr, Var)
    subject = f"'{base.expr.name}' ({describe(base)})" if named else describe(base)  # type: ignore[union-attr]
    out.wrong_type(f"{subject} cannot be indexed", "Pass a View, an array or a tuple.")


def pick(out: Emitter, items: Sequence[Value], index: Expr, subject: str) -> Value:
    """`items[index]`."""
    count = len(items)
    message = fault(IndexError, f"{subject} ", Slot(), f" is out of range for length {count}")
    if isinstance(index, Const) or not items:
        if not (
            isinstance(index, Const)
            and isinstance(index.value, int)
            and -count <= index.value < count
        ):
            out.fail(message, index)
        return items[index.value]
    index = out.share(index)
    above = build.compare("greater_equal", index, const(-count))
    out.check(build.both(above, build.compare("less", index, const(count))), message, index)
    index = out.variable("index", build.call("remainder", index, const(count)))
    result = scopes.holder("item", items)
    if isinstance(result, Conflict):
        out.wrong_type(
            "a tuple of unlike items needs a constant index",
            "Loop over the tuple itself, or unpack it.",
        )
    for number_, item in enumerate(items):
        with out.into() as body:
            scopes.copy(out, result, item)
        out.emit(If(build.compare("equal", index, const(number_)), tuple(body)))
    return result


def shape(base: ArrayRef) -> Group:
    axes = range(len(base.prefix), base.array.rank)
    return Group(tuple(Number(Extent(base.array, axis), weak=True) for axis in axes))


def attribute(frame: Frame, base: Value, name: str) -> Value:
    out = frame.out
    match base, name:
        case ArrayRef(), "shape":
            return shape(base)
        case ArrayRef(), "ndim":
            return Literal(base.rank)
        case ArrayRef(), "size":
            size: Expr = const(1)
            for axis in range(len(base.prefix), base.array.rank):
                size = build.call("multiply", size, Extent(base.array, axis))
            return Number(size, weak=True)
        case ArrayRef(), "extent" | "rank":
            return Method(base, name)
        case ArrayRef(array), "dtype":
            return Host(array.dtype, None, name)
        case Number(weak=False), "dtype":
            return Host(base.dtype, None, name)
        case Group(items, fields), _ if name in fields:
            return items[fields.index(name)]
        case Host(), _:
            if found := frame.reads.attribute(base, frame.mangled(name)):
                return found
        case _, "real" | "imag" if is_number(base):
            value = number(out, base)
            return Number((build.real if name == "real" else build.imag)(value.expr), value.weak)
        case _, "conjugate" | "conj" | "item" | "astype" if is_number(base):
            return Method(base, name)
    out.wrong_type(
        f"{describe(base)} has no attribute '{name}' that a workunit can use",
        "Views have shape, size, ndim, dtype and extent(); numbers have real and imag.",
    )


def series(out: Emitter, value: Value) -> Series:
    """Anything that a `for` can go through, as a length and a way to get each item."""
    match value:
        case Series():
            return value
        case Group(items):
            return Series(const(len(items)), lambda k: pick(out, items, k, "tuple index"))
        case ArrayRef(array, prefix) if value.rank:

            def row(k: Expr) -> Value:
                found = ArrayRef(array, (*prefix, out.share(k)))
                return found if found.rank else scalar(out, found)

            return Series(Extent(array, len(prefix)), row)
        case Range(start, stop, step):
            length = out.share(build.call("range_length", start, stop, step))
            return Series(
                length,
                lambda k: Number(build.call("add", start, build.call("multiply", k, step)), True),
            )
    out.wrong_type(
        f"cannot loop over {describe(value)}", "Loop over range(...), a View or a tuple."
    )


def unpack(out: Emitter, value: Value, count: int) -> Sequence[Value]:
    """The items of `a, b = value`."""
    message = fault(ValueError, "cannot unpack ", Slot(), f" values into {count} names")
    if isinstance(value, Group):
        if len(value.items) != count:
            out.fail(message, const(len(value.items)))
        return value.items
    found = series(out, value)
    out.check(build.compare("equal", found.length, const(count)), message, found.length)
    return [found.item(const(k)) for k in range(count)]
