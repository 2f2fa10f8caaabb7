"""Checks an operator's inputs and statements, finds each index's range, and builds its Program."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pkport import dtypes
from pkport.dtypes import DType
from pkport.ir import sizes
from pkport.ir.buffers import Buffer, Role
from pkport.ir.program import Map, Program, Reduction
from pkport.ir.reduction_operators import ReductionOperator
from pkport.ir.sizes import Size, Symbol
from pkport.operators import syntax
from pkport.operators.signature import LARGEST_SIZE, CheckedOperator, EqualSizes, declared_type
from pkport.operators.syntax import Node
from pkport.operators.values import (
    ValueBuilder,
    dtype_named,
    number,
    suggestion,
    without_parentheses,
)
from pkport.strided import MOST_AXES
from pkport.transforms.program.fuse_producers import MOST_LOADS

MOST_STATEMENTS = 64
MOST_INPUTS = 32

_SUM_TYPES = {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}
_REDUCTIONS = {"=": None, "+=!": "add", ">=!": "maximum", "<=!": "minimum"}


class _IndexUse(NamedTuple):
    """A name that stands alone in a subscript, and so runs along an axis of that `size`."""

    node: Node
    buffer: Buffer
    size: Size
    is_guarded: bool


def check(ir: str, inputs: Sequence[str], outputs: Sequence[str]) -> CheckedOperator:
    """With no `outputs`, the last statement gives the result."""
    statements = syntax.parse_program(ir).children
    if len(statements) > MOST_STATEMENTS:
        problem = f"an operator has at most {MOST_STATEMENTS} statements"
        raise statements[MOST_STATEMENTS].span.error(problem)
    checker = _Checker()
    arguments = checker.inputs([*map(syntax.parse_input, inputs[: MOST_INPUTS + 1])])
    spans = {checker.statement(node): node.children[0].children[0].span for node in statements}
    results = {stage.label: stage.out for stage in spans}
    for k, name in enumerate(outputs):
        if name not in results or name in outputs[:k]:
            raise ValueError(
                f"outputs must name results of statements, each once, and {name!r:.60} does not; "
                f"there are {', '.join(results)}"
            )
    outputs = outputs or [*results][-1:]
    for stage, span in spans.items():
        if stage.label not in checker.read and stage.label not in outputs:
            remedy = "Remove its statement, or name it among the outputs."
            raise span.error(f"nothing reads '{stage.label}'", remedy)
    program = Program(arguments, [*spans], [results[name] for name in outputs])
    return CheckedOperator(program, spans, tuple(checker.constraints.values()))


def _whole_number(node: Node) -> int:
    value = number(node)
    if not isinstance(value, int) or value > LARGEST_SIZE:
        raise node.span.error("a size must be a whole number, up to 2**62")
    return value


class _Checker:
    def __init__(self) -> None:
        self.buffers: dict[str, Buffer] = {}
        self.symbols: dict[str, Symbol] = {}
        self.constraints: dict[frozenset[Size], EqualSizes] = {}
        self.read: set[str] = set()
        self._reads = 0  # in this statement

    def inputs(self, nodes: Sequence[Node]) -> tuple[Buffer, ...]:
        if len(nodes) > MOST_INPUTS:
            raise nodes[MOST_INPUTS].span.error(f"an operator has at most {MOST_INPUTS} inputs")
        for extent in (extent for node in nodes for extent in node.children[2:]):
            if len(extent.children) == 2:
                name, value = extent.children[0].text, _whole_number(extent.children[1])
                if (hint := self.symbols.setdefault(name, Symbol(name, value)).hint) != value:
                    raise extent.span.error(f"{name} was already given as {hint}")
        for name_node, dtype, *extents in (node.children for node in nodes):
            shape = tuple(self._extent(extent.children[0]) for extent in extents)
            self._declare(name_node, Role.ARGUMENT, dtype_named(dtype.text, dtype), shape)
        return tuple(self.buffers.values())

    def _extent(self, node: Node) -> Size:
        if node.text[0] in ".0123456789":
            return _whole_number(node)
        if node.text not in self.symbols:
            remedy = f"Write {node.text}:1024, say. Calls may still pass any size."
            raise node.span.error(f"no input gives '{node.text}' a size to tune for", remedy)
        return self.symbols[node.text]

    def _declare(self, name: Node, role: Role, dtype: DType, shape: tuple[Size, ...]) -> Buffer:
        if name.text in self.buffers:
            problem = f"'{name.text}' is already an input or a result"
            raise name.span.error(problem, "Give each a name of its own.")
        if not shape and name.text in self.symbols:
            problem = f"'{name.text}' is a scalar, so it cannot also name a size"
            raise name.span.error(problem, "Rename one of them.")
        if len(shape) > MOST_AXES:
            raise name.span.error(f"'{name.text}' has {len(shape)} axes; the limit is {MOST_AXES}")
        return self.buffers.setdefault(name.text, Buffer(name.text, role, dtype, shape))

    def statement(self, node: Node) -> Map | Reduction:
        target, assignment, right, where = node.children
        (name, *left), op = target.children, _REDUCTIONS[assignment.text]
        self._reads = 0
        uses = list(self._uses(right, is_guarded=False))
        ranges = [clause.children for clause in where.children]
        kept, ranged = _by_name(left), _by_name([index for index, _ in ranges])
        places = kept | ranged | {use.node.text: use.node for use in reversed(uses)}
        indexes = [*dict.fromkeys([*kept, *(use.node.text for use in uses), *ranged])]
        for index in indexes:
            if index in self.buffers and not self.buffers[index].shape:
                raise places[index].span.error(
                    f"'{index}' is a scalar, so it cannot also name an index",
                    f"Read it as {index}[], or rename one of them.",
                )
        reduced = indexes[len(kept) :]
        if reduced and not op:
            raise places[reduced[0]].span.error(
                f"the index '{reduced[0]}' is not on the left",
                "To reduce over it, write `+=!`, `>=!` or `<=!` in place of `=`.",
            )
        if len(reduced) > MOST_AXES:
            problem = f"a statement reduces over at most {MOST_AXES} indexes"
            raise places[reduced[MOST_AXES]].span.error(problem)
        stated = {index.text: self._range(size) for index, size in ranges}
        extents = {
            index: stated[index] if index in stated else self._infer_range(places[index], uses)
            for index in indexes
        }

        formula, inputs = ValueBuilder(self.buffers, extents, self.symbols).formula(right)
        dtype, shape = formula.results[0].dtype, tuple(extents[index] for index in kept)
        if op and not reduced:
            remedy = "Write `=`, or give the index to reduce over a range, as in `where K in 3`."
            raise assignment.span.error("there is no index to reduce over", remedy)
        if op == "add":
            dtype = _SUM_TYPES.get(dtype.kind, dtype)
        elif op and dtype.kind == "c":
            raise assignment.span.error("complex numbers have no order")
        out = self._declare(name, Role.ALLOCATED, dtype, shape)
        if not op:
            return Map(name.text, out, formula, inputs)
        operator = ReductionOperator.of(op, op, out.dtype)
        operator = dataclasses.replace(operator, contracts=op == "add")
        axes = tuple(range(len(kept), len(indexes)))
        return Reduction(name.text, out, formula, inputs, operator, tuple(extents.values()), axes)

    def _uses(self, node: Node, *, is_guarded: bool) -> Iterator[_IndexUse]:
        if node.kind == "read":
            name, *places = node.children
            if not (buffer := self.buffers.get(name.text)):
                problem = f"'{name.text}' is no input, and no earlier statement's result"
                raise name.span.error(problem, suggestion(name.text, self.buffers))
            if len(places) != len(buffer.shape):
                problem = f"'{name.text}' is {declared_type(buffer)}, so its number of indexes is "
                raise node.span.error(f"{problem}{len(buffer.shape)}, not {len(places)}")
            self.read.add(name.text)
            self._reads += 1
            if self._reads > MOST_LOADS:
                problem = f"a statement reads at most {MOST_LOADS} elements"
                raise node.span.error(problem, "Write it as a reduction, or split it.")
            for place, size in zip(map(without_parentheses, places), buffer.shape, strict=True):
                if place.kind == "name":
                    yield _IndexUse(place, buffer, size, is_guarded)
        for child, is_behind_test in _guarded_children(node):
            yield from self._uses(child, is_guarded=is_guarded or is_behind_test)

    def _infer_range(self, node: Node, uses: Sequence[_IndexUse]) -> Size:
        """A guarded read may be of a shorter array, so it counts only as a last resort."""
        uses = [use for use in uses if use.node.text == node.text]
        binding = [use for use in uses if not use.is_guarded]
        if not binding and node.text in self.symbols:
            return self.symbols[node.text]
        if not uses:
            remedy = f"Add `where {node.text} in ...`."
            raise node.span.error(f"nothing gives the range of '{node.text}'", remedy)
        first, *others = binding or uses
        for use in (other for other in others if other.size != first.size):
            pair, arrays = (first.size, use.size), (first.buffer.name, use.buffer.name)
            a, b = map(sizes.evaluate, pair)
            if a != b:
                raise use.node.span.error(
                    f"'{node.text}' runs over {a} elements of '{arrays[0]}', "
                    f"and {b} of '{arrays[1]}'",
                    f"To use a part of an axis, add `where {node.text} in ...`.",
                )
            self.constraints.setdefault(frozenset(pair), EqualSizes(pair, arrays, use.node.span))
        return first.size

    def _range(self, node: Node) -> Size:
        """As in Python, a range that ends below zero is empty."""
        size = self._size(node)
        return size if isinstance(size, Symbol) else sizes.combine("max", size, 0)

    def _size(self, node: Node) -> Size:
        match node.kind, node.children:
            case "number", _:
                return _whole_number(node)
            case "name", _ if node.text in self.symbols:
                return self.symbols[node.text]
            case "name", _:
                remedy = f"They are {', '.join(self.symbols)}." if self.symbols else ""
                raise node.span.error(f"'{node.text}' is none of the inputs' sizes", remedy)
            case "group", (inner,):
                return self._size(inner)
            case "method", (owner, method) if method.text == "val":
                return self._size(owner)
            case ("binary", (a, op, b)) | ("call", (op, a, b)) if op.text in sizes.OPERATIONS:
                try:
                    size = sizes.combine(op.text, self._size(a), self._size(b))
                    if abs(sizes.evaluate(size)) > LARGEST_SIZE:
                        raise node.span.error("this size is over 2**62")
                except ZeroDivisionError:
                    raise op.span.error("this divides by zero") from None
                return size
        raise node.span.error(
            "a range is made of whole numbers and the inputs' sizes",
            f"They combine by {' '.join(sizes.OPERATIONS)}.",
        )


def _by_name(nodes: Sequence[Node]) -> dict[str, Node]:
    by_name: dict[str, Node] = {}
    for node in nodes:
        if by_name.setdefault(node.text, node) is not node:
            raise node.span.error(f"the index '{node.text}' is named twice")
    return by_name


def _guarded_children(node: Node) -> list[tuple[Node, bool]]:
    """Each child, and whether a test decides if it is evaluated."""
    children = node.children
    match node.kind, children:
        case "method", (_, method, condition, *_) if method.text == "when":
            return [(child, child is not condition) for child in children]
        case "binary", (left, op, right) if op.text in ("and", "or"):
            return [(left, False), (right, True)]
    first = {"list": 1, "comparison": 3}.get(node.kind, len(children))
    return [(child, k >= first) for k, child in enumerate(children)]
