"""Checks an operator's inputs and statements, and finds the range of each index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pkport import dtypes
from pkport.dtypes import DType
from pkport.operators import sizes, syntax
from pkport.operators.sizes import Size
from pkport.operators.syntax import Node
from pkport.operators.terms import Agreement, Definition, Program, Tensor
from pkport.operators.values import Typer, dtype_named, number, suggestion, ungrouped
from pkport.strided import MOST_AXES

MOST_STATEMENTS = 64
MOST_INPUTS = 32
MOST_READS = 200  # in a statement; the C++ compiler's time grows with their square

_FOLDS = {"=": None, "+=!": "add", ">=!": "maximum", "<=!": "minimum"}


class _Use(NamedTuple):
    """A name that stands alone as an index."""

    node: Node
    tensor: Tensor
    size: Size
    is_guarded: bool


def check(ir: str, inputs: Sequence[str], outputs: Sequence[str]) -> Program:
    """With no `outputs`, the last statement gives the result."""
    statements = syntax.parse_program(ir).children
    if len(statements) > MOST_STATEMENTS:
        problem = f"an operator has at most {MOST_STATEMENTS} statements"
        raise statements[MOST_STATEMENTS].span.error(problem)
    checker = _Checker()
    given = checker.inputs([syntax.parse_input(each) for each in inputs[: MOST_INPUTS + 1]])
    definitions = {(found := checker.statement(each)).tensor.name: found for each in statements}
    last = [*definitions][-1]
    for k, name in enumerate(outputs):
        if name not in definitions or name in outputs[:k]:
            raise ValueError(
                f"outputs must name results of statements, each once, and {name!r:.60} does not; "
                f"there are {', '.join(definitions)}"
            )
    for name, definition in definitions.items():
        if name not in checker.read and name not in (outputs or [last]):
            remedy = "Remove its statement, or name it among the outputs."
            raise definition.span.error(f"nothing reads '{name}'", remedy)
    results = tuple(definitions[name].tensor for name in outputs or [last])
    agreements = tuple(checker.agreements.values())
    return Program(last, given, (*definitions.values(),), results, checker.typical, agreements)


def _whole_number(node: Node) -> int:
    value = number(node)
    if not isinstance(value, int) or value > sizes.LARGEST:
        raise node.span.error("a size must be a whole number, up to 2**62")
    return value


def _sum_type(dtype: DType) -> DType:
    return {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}.get(dtype.kind, dtype)


class _Checker:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.typical: dict[str, int] = {}
        self.agreements: dict[frozenset[Size], Agreement] = {}
        self.read: set[str] = set()
        self._reads = 0  # in this statement

    def inputs(self, nodes: Sequence[Node]) -> tuple[Tensor, ...]:
        if len(nodes) > MOST_INPUTS:
            raise nodes[MOST_INPUTS].span.error(f"an operator has at most {MOST_INPUTS} inputs")
        for extent in (each for node in nodes for each in node.children[2:]):
            if len(extent.children) == 2:
                name, value = extent.children[0].text, _whole_number(extent.children[1])
                if self.typical.setdefault(name, value) != value:
                    raise extent.span.error(f"{name} was already given as {self.typical[name]}")
        for name_node, dtype, *extents in (node.children for node in nodes):
            shape = tuple(self._extent(each.children[0]) for each in extents)
            self._declare(name_node, dtype_named(dtype.text, dtype), shape)
        return tuple(self.tensors.values())

    def _extent(self, node: Node) -> Size:
        if node.text[0] in ".0123456789":
            return _whole_number(node)
        if node.text not in self.typical:
            remedy = f"Write {node.text}:1024, say. Calls may still pass any size."
            raise node.span.error(f"no input gives '{node.text}' a size to tune for", remedy)
        return node.text

    def _declare(self, name: Node, dtype: DType, shape: tuple[Size, ...]) -> Tensor:
        if name.text in self.tensors:
            problem = f"'{name.text}' is already an input or a result"
            raise name.span.error(problem, "Give each a name of its own.")
        if not shape and name.text in self.typical:
            problem = f"'{name.text}' is a scalar, so it cannot also name a size"
            raise name.span.error(problem, "Rename one of them.")
        if len(shape) > MOST_AXES:
            raise name.span.error(f"'{name.text}' has {len(shape)} axes; the limit is {MOST_AXES}")
        return self.tensors.setdefault(name.text, Tensor(name.text, dtype, shape))

    def statement(self, node: Node) -> Definition:
        target, symbol, right, ranges = node.children
        (name, *left), fold = target.children, _FOLDS[symbol.text]
        self._reads = 0
        uses = list(self._uses(right, is_guarded=False))
        kept, given = _each_once(left), _each_once([each.children[0] for each in ranges.children])
        places = kept | given | {use.node.text: use.node for use in reversed(uses)}
        names = dict.fromkeys([*kept, *(use.node.text for use in uses), *given])
        for each in names:
            if each in self.tensors and not self.tensors[each].shape:
                raise places[each].span.error(
                    f"'{each}' is a scalar, so it cannot also name an index",
                    f"Read it as {each}[], or rename one of them.",
                )
        if reduced := [each for each in names if each not in kept]:
            if not fold:
                raise places[reduced[0]].span.error(
                    f"the index '{reduced[0]}' is not on the left",
                    "To reduce over it, write `+=!`, `>=!` or `<=!` in place of `=`.",
                )
            if len(reduced) > MOST_AXES:
                problem = f"a statement reduces over at most {MOST_AXES} indexes"
                raise places[reduced[MOST_AXES]].span.error(problem)
        found = {each.children[0].text: self._range(each.children[1]) for each in ranges.children}
        for each in names:
            if each not in found:
                found[each] = self._inferred(places[each], [x for x in uses if x.node.text == each])

        value = Typer(self.tensors, found, self.typical).value(right).term
        if fold and not reduced:
            remedy = "Write `=`, or give the index to reduce over a range, as in `where K in 3`."
            raise symbol.span.error("there is no index to reduce over", remedy)
        if fold in ("maximum", "minimum") and value.dtype.kind == "c":
            raise symbol.span.error("complex numbers have no order")
        dtype = _sum_type(value.dtype) if fold == "add" else value.dtype
        tensor = self._declare(name, dtype, tuple(found[each] for each in kept))
        return Definition(tensor, (*kept,), value, fold, {x: found[x] for x in reduced}, name.span)

    def _uses(self, node: Node, *, is_guarded: bool) -> Iterator[_Use]:
        if node.kind == "read":
            name, *places = node.children
            if not (tensor := self.tensors.get(name.text)):
                problem = f"'{name.text}' is no input, and no earlier statement's result"
                raise name.span.error(problem, suggestion(name.text, self.tensors))
            if len(places) != len(tensor.shape):
                problem = f"'{name.text}' is {tensor}, so its number of indexes is "
                raise node.span.error(f"{problem}{len(tensor.shape)}, not {len(places)}")
            self.read.add(name.text)
            self._reads += 1
            if self._reads > MOST_READS:
                problem = f"a statement reads at most {MOST_READS} elements"
                raise node.span.error(problem, "Write it as a reduction, or split it.")
            for place, size in zip(map(ungrouped, places), tensor.shape, strict=True):
                if place.kind == "name":
                    yield _Use(place, tensor, size, is_guarded)
        for child, is_behind_test in _guarded_children(node):
            yield from self._uses(child, is_guarded=is_guarded or is_behind_test)

    def _inferred(self, node: Node, uses: Sequence[_Use]) -> Size:
        """A guarded read may be of a shorter array, so it counts only as a last resort."""
        binding = [use for use in uses if not use.is_guarded]
        if not binding and node.text in self.typical:
            return node.text
        if not uses:
            remedy = f"Add `where {node.text} in ...`."
            raise node.span.error(f"nothing gives the range of '{node.text}'", remedy)
        first, *others = binding or uses
        for use in (each for each in others if each.size != first.size):
            pair, tensors = (first.size, use.size), (first.tensor.name, use.tensor.name)
            a, b = (sizes.value_of(each, self.typical) for each in pair)
            if a != b:
                raise use.node.span.error(
                    f"'{node.text}' runs over {a} elements of '{tensors[0]}', "
                    f"and {b} of '{tensors[1]}'",
                    f"To use a part of an axis, add `where {node.text} in ...`.",
                )
            self.agreements.setdefault(frozenset(pair), Agreement(pair, tensors, use.node.span))
        return first.size

    def _range(self, node: Node) -> Size:
        """As in Python, a range that ends below zero is empty."""
        size = self._size(node)
        return size if isinstance(size, str) else sizes.combine("max", size, 0)

    def _size(self, node: Node) -> Size:
        match node.kind, node.children:
            case "number", _:
                return _whole_number(node)
            case "name", _ if node.text in self.typical:
                return node.text
            case "name", _:
                known = f"They are {', '.join(self.typical)}." if self.typical else ""
                raise node.span.error(f"'{node.text}' is none of the inputs' sizes", known)
            case "group", (inner,):
                return self._size(inner)
            case "method", (owner, method) if method.text == "val":
                return self._size(owner)
            case ("binary", (a, op, b)) | ("call", (op, a, b)) if op.text in sizes.OPERATIONS:
                try:
                    size = sizes.combine(op.text, self._size(a), self._size(b))
                    if abs(sizes.value_of(size, self.typical)) > sizes.LARGEST:
                        raise node.span.error("this size is over 2**62")
                except ZeroDivisionError:
                    raise op.span.error("this divides by zero") from None
                return size
        raise node.span.error(
            "a range is made of whole numbers and the inputs' sizes",
            f"They combine by {' '.join(sizes.OPERATIONS)}.",
        )


def _each_once(nodes: Sequence[Node]) -> dict[str, Node]:
    found: dict[str, Node] = {}
    for node in nodes:
        if found.setdefault(node.text, node) is not node:
            raise node.span.error(f"the index '{node.text}' is named twice")
    return found


def _guarded_children(node: Node) -> list[tuple[Node, bool]]:
    """Each child, and whether a test decides if it is evaluated."""
    children = node.children
    match node.kind, children:
        case "method", (_, method, condition, *_) if method.text == "when":
            return [(each, each is not condition) for each in children]
        case "binary", (left, op, right) if op.text in ("and", "or"):
            return [(left, False), (right, True)]
    first = {"list": 1, "comparison": 3}.get(node.kind, len(children))
    is_tests = node.kind != "list" or len(children) > 1
    return [(each, is_tests and k >= first) for k, each in enumerate(children)]
