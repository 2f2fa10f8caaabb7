"""Local names, and how their values merge where paths of control meet.

As in SSA form, every assignment makes a new IR variable, so a name may change its type. Where paths
meet, the name gets one more variable, of the common type, and each path converts into it. A struct
is copied there, so two Structs may stand for one Python object: see `mark_aliases`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from pkport.dtypes import bool_, int64
from pkport.ir.build import FALSE, TRUE
from pkport.ir.nodes import Assign, Const, Exit, Extent, Label, Statement, Var
from pkport.translator.builder import IRBuilder, Unreachable
from pkport.translator.language.conversions import common_type, convert_assigned, is_unsigned_int
from pkport.translator.values import (
    ArrayRef,
    Conflict,
    Literal,
    NestedRangeValue,
    Number,
    PythonObject,
    Scalar,
    Struct,
    StructMethod,
    TupleValue,
    Value,
    contents,
    describe,
    is_number,
    leaves,
    map_leaves,
)

_HoldsStructs = Struct | TupleValue | StructMethod


@dataclass(eq=False, slots=True)
class Binding:
    value: Value
    is_set: Var | None = None  # None where the name is sure to be set
    stays_wide: bool = False  # the name started from a Python int, so it keeps 64 bits
    may_be_negative: bool = False  # it holds a negative literal, so it must not turn unsigned
    may_hold_structs: bool = field(init=False)

    def __post_init__(self) -> None:
        self.may_hold_structs = isinstance(self.value, _HoldsStructs)


Scope = dict[str, Binding]
RESULT = "return"  # the name under which a helper's paths carry its result


@dataclass(frozen=True, slots=True)
class Path:
    """One edge into a Junction: its scope, and a gap at its end for its conversions."""

    scope: Scope
    conversions: list[Statement]


@dataclass(slots=True)
class Junction:
    """The end of a block, and the paths that lead there."""

    label: Label
    paths: list[Path] = field(default_factory=list)

    def arrive(self, out: IRBuilder, scope: Scope) -> None:
        self.paths.append(Path(scope, out.gap()))

    def jump(self, out: IRBuilder, scope: Scope) -> NoReturn:
        self.arrive(out, scope)
        out.emit(Exit(self.label))
        raise Unreachable


def merge(out: IRBuilder, paths: Sequence[Path]) -> Scope:
    """The scope after one or more `paths` meet."""
    # Most names are the same on every path. Set operations skip those quickly.
    first, merged = paths[0].scope, dict(paths[0].scope)
    differing: set[str] = set()
    for path in paths[1:]:
        differing.update(name for name, _ in first.items() ^ path.scope.items())
        merged |= path.scope
    changed = list(filter(differing.__contains__, merged))
    out.spend(len(changed) * len(paths))
    for name in changed:
        merged[name] = join(name, [path.scope.get(name) for path in paths], share=True)
    for path in paths:
        connect(out, path, merged, changed)
    return merged


def join(name: str, bindings: Sequence[Binding | None], *, share: bool = False) -> Binding:
    """A binding that can hold any of `bindings`. With `share`, one that all have is reused."""
    present = [binding for binding in bindings if binding]
    values = [binding.value for binding in present]
    agree = share and all(value is values[0] for value in values)
    is_sure = len(present) == len(bindings) and not any(binding.is_set for binding in present)
    return Binding(
        values[0] if agree else holder(name, values),
        None if is_sure else Var(f"{name.rpartition(':')[2]}_is_set", bool_),
        any(binding.stays_wide for binding in present),
        any(binding.may_be_negative for binding in present),
    )


def holder(name: str, values: Sequence[Value]) -> Value:
    """A value made of new variables, into which any of `values` can be converted."""
    first, name = values[0], name.rpartition(":")[2]
    scalars = [value for value in values if isinstance(value, Scalar) and is_number(value)]
    if len(scalars) == len(values):
        dtype, weak = common_type(scalars)
        return Number(Var(name, dtype), weak)
    for value in values:
        if isinstance(value, Conflict):
            return value
        if not same_layout(first, value):
            subject = "a function's result" if name == RESULT else f"'{name}'"
            return Conflict(f"{subject}, which is either {describe(first)} or {describe(value)}")
    columns = zip(*map(contents, values), strict=True)
    if isinstance(first, TupleValue):
        return TupleValue(tuple(holder(name, column) for column in columns), first.fields)
    if isinstance(first, Struct):
        fields = {key: holder(key, next(columns)) for key in first.fields}
        is_copied = any(isinstance(value, Struct) and value.is_copied for value in values)
        return Struct(first.cls, fields, is_copied=is_copied)
    if not isinstance(first, ArrayRef | NestedRangeValue):
        return first
    # What is the same constant on every path stays one.
    choices = zip(*map(leaves, values), strict=True)

    def merge_leaf(leaf: Number) -> Number:
        is_shared = len(set(next(choices))) == 1
        return leaf if is_shared and is_constant(leaf) else Number(Var(name, int64))

    return map_leaves(first, merge_leaf)


def is_constant(leaf: Number) -> bool:
    return isinstance(leaf.expr, Const | Extent)


def same_layout(a: Value, b: Value) -> bool:
    """Whether one `holder` could take both values, given a common type for their scalars."""
    match a, b:
        case TupleValue(), TupleValue():
            return len(a.items) == len(b.items) and a.fields == b.fields
        case ArrayRef(), ArrayRef():
            targets = [[axis.target for axis in ref.axes] for ref in (a, b)]
            return a.array is b.array and targets[0] == targets[1]
        case Struct(), Struct():
            is_same_class = (a.cls and a.cls.value) is (b.cls and b.cls.value)
            return is_same_class and list(a.fields) == list(b.fields)
        case NestedRangeValue(), NestedRangeValue():
            return a.level is b.level and len(a.bounds) == len(b.bounds)
        case PythonObject(), PythonObject():
            return a.value is b.value and a.slot == b.slot
        case Number(), Number():
            return True
    return a == b


def structs_in(value: Value) -> Iterator[Struct]:
    if isinstance(value, Struct):
        yield value
    if isinstance(value, _HoldsStructs):
        for item in contents(value):
            yield from structs_in(item)


def structs_of(scope: Scope) -> Iterator[Struct]:
    for binding in filter(operator.attrgetter("may_hold_structs"), scope.values()):
        yield from structs_in(binding.value)


def names_for(struct: Struct, scope: Scope) -> int:
    """How many references to `struct` the scope holds."""
    return sum(other is struct for other in structs_of(scope))


def count_copied(scope: Scope) -> int:
    return sum(struct.is_copied for struct in structs_of(scope))


def mark_aliases(target: Value, source: Value, scope: Scope, references: int = 1) -> bool:
    """Note that `source` is copied into `target`. Returns whether a target is newly marked.

    A struct with more than `references` names in `scope` is one object in Python, and is now two.
    Both are marked as copied, so that changing either is refused.
    """
    has_changed = False
    for to, origin in zip(structs_in(target), structs_in(source), strict=False):
        is_shared = origin.convert or origin.is_copied or names_for(origin, scope) > references
        if to is not origin and is_shared:
            has_changed |= not to.is_copied
            to.mark_copied()
            origin.mark_copied()
    return has_changed


def copy_leaves(out: IRBuilder, name: str, value: Value) -> Value:
    """`value`, with each of its scalars copied into a new variable called `name`."""
    return map_leaves(value, lambda leaf: Number(out.variable(name, leaf.expr), leaf.weak))


def snapshot(out: IRBuilder, value: Value) -> Value:
    """`value`, with a copy of what each of its structs holds now."""
    match value:
        case Struct(cls, fields):
            kept = {key: copy_leaves(out, "field", item) for key, item in fields.items()}
            return Struct(cls, {key: snapshot(out, item) for key, item in kept.items()})
        case TupleValue(items, fields_):
            return TupleValue(tuple(snapshot(out, item) for item in items), fields_)
    return value


def _outline(value: Value) -> object:
    """The nested classes of `value`, which show whether an item or a field is a Conflict."""
    if isinstance(value, TupleValue | Struct):
        return type(value), [*map(_outline, contents(value))]
    return type(value)


def same_type(a: Binding | None, b: Binding) -> bool:
    def key(binding: Binding) -> object:
        types = [(leaf.dtype, leaf.weak, is_constant(leaf)) for leaf in leaves(binding.value)]
        copied = [struct.is_copied for struct in structs_in(binding.value)]
        return _outline(binding.value), types, copied, binding.is_set is None, binding.stays_wide

    return a is not None and key(a) == key(b)


def connect(out: IRBuilder, path: Path, target: Scope, names: Iterable[str]) -> None:
    """Emit, at the end of `path`, the copies of its `names` into the variables of `target`."""
    with out.into(path.conversions):
        names = [name for name in names if name in target]
        # All sources are read before any target is written, since two names may swap structs.
        held = {
            name: snapshot(out, path.scope[name].value)
            for name in names
            if name in path.scope and path.scope[name].value is not target[name].value
        }
        for name in names:
            binding, source = target[name], path.scope.get(name)
            if source and source.may_be_negative and is_unsigned_int(binding.value):
                out.wrong_type(
                    f"'{name.rpartition(':')[2]}' holds either a negative int or an unsigned one",
                    "Start it from 0, or from the mask if all its bits should be set.",
                )
            if source and name in held:
                mark_aliases(binding.value, source.value, path.scope)
                copy(out, binding.value, held[name])
            is_set = FALSE if source is None else source.is_set or TRUE
            if binding.is_set and binding.is_set is not is_set:
                out.emit(Assign(binding.is_set, is_set))


def copy(out: IRBuilder, target: Value, source: Value) -> None:
    """Convert `source` into the variables of a `holder`."""
    if target is source:
        return
    match target, source:
        case Number(Var() as var), Number() | Literal():
            out.emit(Assign(var, convert_assigned(out, source, target)))
        case Number() | TupleValue() | Struct(), Conflict(description):
            out.wrong_type(
                f"a workunit cannot use {description}", "Make a new one from its fields."
            )
        case (TupleValue(), TupleValue()) | (Struct(), Struct()):
            for pair in zip(contents(target), contents(source), strict=True):
                copy(out, *pair)
        case (ArrayRef(), ArrayRef()) | (NestedRangeValue(), NestedRangeValue()):
            for pair in zip(leaves(target), leaves(source), strict=True):
                copy(out, *pair)
