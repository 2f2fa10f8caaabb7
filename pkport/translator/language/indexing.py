"""Subscripts, attributes and iteration, on Views, tuples and Python objects."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pkport.dtypes import int64
from pkport.ir import build, random
from pkport.ir.build import const
from pkport.ir.hierarchy import ScratchView
from pkport.ir.messages import Slot, fault
from pkport.ir.nodes import Const, Expr, If, Load, Store, Var
from pkport.translator.arrays import elementwise, lengths, memory, selection, views
from pkport.translator.arrays.library import joining
from pkport.translator.arrays.merging import ArrayMerge
from pkport.translator.arrays.selection import Gather
from pkport.translator.binding import classes, type_hints
from pkport.translator.builder import IRBuilder
from pkport.translator.frame import Frame
from pkport.translator.language import lists, objects, records, ssa, structs, tuple_lists
from pkport.translator.language.conversions import (
    as_int64,
    cast_value,
    convert_annotated,
    convert_assigned,
    number,
    present,
    require_plain_access,
    scalar,
)
from pkport.translator.limits import LONGEST_LIST
from pkport.translator.parallelism import teams
from pkport.translator.values import (
    ArrayRef,
    BuiltinMethod,
    Conflict,
    LazySequence,
    Literal,
    Number,
    PythonObject,
    Range,
    Records,
    Struct,
    Super,
    TeamValue,
    TupleList,
    TupleValue,
    Value,
    describe,
    is_array,
    is_number,
    product,
)

_MOST_TESTS = 32  # of a tuple's index

# Each is NumPy's function of that name, or is in `arrays/methods.py`.
ARRAY_METHODS = {
    *("all", "any", "argmax", "argmin", "argsort", "astype", "clip", "conj", "conjugate", "copy"),
    *("cumprod", "cumsum", "diagonal", "dot", "fill", "flatten", "max", "mean", "min", "prod"),
    *("ravel", "reshape", "round", "searchsorted", "sort", "std", "sum", "swapaxes", "trace"),
    *("transpose", "var"),
}


def locate(out: IRBuilder, base: Value, key: Value) -> ArrayRef | Gather:
    """What an assignment or an atomic refers to."""
    if not isinstance(base, ArrayRef):
        # The Debug space can still store into a Python object.
        refuse = out.refuse if isinstance(base, PythonObject) else out.wrong_type
        has_arrays = isinstance(base, TupleValue) and any(map(is_array, base.items))
        remedy = "Write xs[k][...] = a, or make xs one array." if has_arrays else ""
        refuse(
            f"cannot store into {describe(base)}", remedy or "Only an array's elements can be set."
        )
    assert isinstance(base, ArrayRef)
    target = selection.locate(out, base, key)
    if base.is_list and target.shape:
        out.wrong_type(f"too few indexes for {describe(base)}", "Set one element at a time.")
    return target


def store(out: IRBuilder, target: ArrayRef, value: Value) -> None:
    dtype, term = target.array.dtype, scalar(out, value)
    require_plain_access(out, target)
    lists.widen_for(out, target, term)
    memory.note_write(out, target := memory.writable(out, target))
    if target.array not in out.widened:
        out.emit(Store(target.array, target.origin, cast_value(out, term, dtype)))


def subscript(frame: Frame, base: Value, key: Value) -> Value:
    out = frame.out
    base = present(out, base)
    match base, key:
        case TupleList(), _ if is_number(key):
            return tuple_lists.item(base, lambda column: subscript(frame, column, key))
        case ArrayRef(), _ if masked := selection.as_masked(out, base, key):
            return frame.inline(frame, PythonObject(joining.compress, None, "a mask"), masked, {})
        case ArrayRef(), _:
            part = selection.locate(out, base, key)
            if isinstance(part, Gather):
                return part.read(out)
            return part if part.rank else scalar(out, part)
        case Records(), _:
            return records.subscript(frame, base, key)
        case Struct(), Literal(str(name)):
            return attribute(frame, base, name)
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
    """`items[index]`. For a run-time index, this emits an If for each item, or fills a list."""
    count, index = len(items), lengths.folded(out, index)
    message = fault(IndexError, f"{subject} ", Slot(), f" is out of range for length {count}")
    if isinstance(index, Const) or not items:
        if not (isinstance(index, Const) and -count <= index.value.real < count):
            out.fail(message, index)
        return items[int(index.value.real)]
    index = out.share(index)
    above = build.compare("greater_equal", index, const(-count))
    out.check(build.both(above, build.compare("less", index, const(count))), message, index)
    index = out.variable("index", build.call("remainder", index, const(count)))
    arrays = ArrayMerge(out)
    result = ssa.holder(arrays, "item", items)
    out.arrays.demand(result)
    if isinstance(result, Conflict):
        out.wrong_type(
            "a tuple of unlike items needs a constant index",
            "Loop over the tuple itself, or unpack it.",
        )
    if isinstance(result, Number) and _MOST_TESTS < count <= LONGEST_LIST:
        table = memory.new_array(out, "items", result.dtype, (const(count),))
        for k, item in enumerate(items):
            out.emit(Store(table, (const(k),), convert_assigned(out, scalar(out, item), result)))
        out.emit(Load(element := Var("item", result.dtype), table, (index,)))
        return Number(element, result.weak)
    for k, item in enumerate(items):
        with out.into() as body:
            ssa.mark_aliases(result, item, {}, -1)
            ssa.choose(arrays, result, item, out.arrays.scope())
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
    out, base = frame.out, present(frame.out, base)
    match base, name:
        case Records(place=place), _ if records.stands_for_shape(base, name):
            return attribute(frame, place, name)
        case Records(), _:
            return records.attribute(frame, base, name)
        case ArrayRef(), "shape":
            return shape(base)
        case ArrayRef(), "ndim":
            return Literal(base.rank)
        case ArrayRef(), "size":
            lengths = (axis.length for axis in base.axes)
            return Number(functools.reduce(product, lengths, build.ONE), weak=True)
        case ArrayRef(), "extent" | "rank":
            return BuiltinMethod(base, name)
        case ArrayRef(is_list=False), "T":
            return views.permuted(base, range(base.rank)[::-1])
        case ArrayRef(is_list=False), "mT" if base.rank > 1:
            return views.permuted(base, [*range(base.rank - 2), base.rank - 1, base.rank - 2])
        case ArrayRef(), "real" | "imag" if is_array(base):
            return _part(out, base, name)
        case ArrayRef(is_list=False) | Number(weak=False), _ if name in ARRAY_METHODS:
            return BuiltinMethod(base, name)
        case Number(weak=False), "shape" | "ndim" | "size" | "T":
            return {"shape": TupleValue(()), "ndim": Literal(0), "size": Literal(1)}.get(name, base)
        case ArrayRef(array), "dtype":
            return PythonObject(array.dtype, None, name)
        case Number(weak=False), "dtype":
            return PythonObject(base.dtype, None, name)
        case TupleValue(_, fields), "_replace" if fields:
            return BuiltinMethod(base, name)
        case TupleValue(items, fields), _ if name in fields:
            return items[fields.index(name)]
        case PythonObject(), _:
            if member := member_of(frame, base, frame.mangle(name)):
                return member
            if isinstance(base.value, random.RandomPool):
                out.wrong_type(
                    f"{describe(base)} has no attribute '{name}'", random.WHAT_POOLS_HAVE
                )
        case Struct(), _:
            if member := structs.member(frame, base, frame.mangle(name)):
                return member
        case Super(), _:
            if member := objects.inherited(frame, base, frame.mangle(name)):
                return member
        case Number(expr), "value" if base.dtype is int64:  # an IntEnum's member is an int64
            return Number(expr, weak=True)
        case TeamValue(), _ if name in teams.METHODS:
            return BuiltinMethod(base, name)
        case _, "real" | "imag" if is_number(base):
            value = number(out, base)
            return Number((build.real if name == "real" else build.imag)(value.expr), value.weak)
        case _, "conjugate" | "conj" | "item" | "astype" if is_number(base):
            return BuiltinMethod(base, name)
    problem = f"{describe(base)} has no attribute '{name}' that a workunit can use"
    out.wrong_type(problem, _attribute_remedy(base))


def _part(out: IRBuilder, array: ArrayRef, name: str) -> Value:
    """`.real` or `.imag`. Of a complex array, NumPy gives a view."""
    if name == "real" and array.dtype.kind != "c":
        return array
    part = build.real if name == "real" else build.imag
    result = elementwise.apply(out, lambda z: Number(part(z.expr)), [array])
    assert isinstance(result, ArrayRef)
    memory.note_sharing(out, result.array, array.array)
    return result


def _attribute_remedy(base: Value) -> str:
    if isinstance(base, Conflict):
        return base.remedy
    if isinstance(base, TupleValue) or (isinstance(base, ArrayRef) and base.is_list):
        return "A list or a tuple has a fixed length and no methods. Make an array with np.array()."
    if isinstance(base, ArrayRef):
        return f"Arrays have shape, size, ndim, dtype, T, {', '.join(sorted(ARRAY_METHODS))}."
    if is_number(base):
        return "Numbers have real and imag. For bit_count(), call np.bitwise_count."
    return "Check its spelling."


def as_sequence(out: IRBuilder, value: Value) -> LazySequence:
    """Anything that a `for` can iterate over, as a length and a way to get each item."""
    value = present(out, value)
    match value:
        case TupleList(_, columns):
            return LazySequence(
                columns[0].shape[0],
                lambda k: tuple_lists.item(value, lambda column: scalar(out, column.at([k]))),
            )
        case LazySequence():
            return value
        case TupleValue(items):
            return LazySequence(const(len(items)), lambda k: pick(out, items, k, "tuple index"))
        case ArrayRef(axes=(first, *_)):
            array = memory.in_memory(out, value)

            def row(k: Expr) -> Value:
                part = array.at([out.share(k)])
                return part if part.rank else scalar(out, part)

            return LazySequence(first.length, row)
        case Records(place=ArrayRef(axes=(first, *_))):
            return LazySequence(first.length, lambda k: records.at(value, out.share(k)))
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
    """The items that a list, or a short array, holds now. Any other value stays as it is."""
    if isinstance(value, ArrayRef) and value.rank:
        array = lengths.resolve(out, value)
        if (length := lengths.size(array.shape[:1])) <= LONGEST_LIST:
            return TupleValue(
                tuple(map(as_sequence(out, array).item, map(const, range(int(length)))))
            )
    return value


def as_list(out: IRBuilder, value: Value) -> TupleValue:
    """`list(value)`."""
    if isinstance(value := as_tuple(out, present(out, value)), TupleValue):
        items = value.items
    else:
        sequence = as_sequence(out, value)
        if (length := lengths.size([lengths.requested(out, sequence.length)])) > LONGEST_LIST:
            out.refuse(
                f"a list or a tuple must have a constant length, of at most {LONGEST_LIST}",
                "Make an array, with np.array().",
            )
        items = tuple(sequence.item(const(k)) for k in range(int(length)))
    return TupleValue(items, is_list=True)


def unpack(out: IRBuilder, value: Value, count: int) -> Sequence[Value]:
    """The items of `a, b = value`."""
    message = fault(ValueError, "cannot unpack ", Slot(), f" values into {count} names")
    if isinstance(value := present(out, value), TupleValue):
        if len(value.items) != count:
            out.fail(message, const(len(value.items)))
        return value.items
    sequence = as_sequence(out, value)
    out.check(build.compare("equal", sequence.length, const(count)), message, sequence.length)
    return [sequence.item(const(k)) for k in range(count)]
