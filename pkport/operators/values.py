"""Builds the formula for the right side of a statement, with NumPy's rules for types."""

from __future__ import annotations

import difflib
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pkport import dtypes
from pkport.dtypes import DType, bool_, int64
from pkport.ir import build
from pkport.ir.buffers import Buffer
from pkport.ir.formulas import Arm, Formula, FormulaBuilder
from pkport.ir.messages import fault, index_fault
from pkport.ir.nodes import Check, Const, Expr, Var
from pkport.ir.primitives import FUNCTIONS, OperandType, function_signature
from pkport.ir.sizes import Size, Symbol
from pkport.operators.syntax import Node

_BINARY = {
    **{"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "floor_divide"},
    **{"%": "remainder", "**": "pow", "<<": "bitwise_left_shift", ">>": "bitwise_right_shift"},
    **{"&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor", "==": "equal", "!=": "not_equal"},
    **{"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"},
}
_UNARY = {"-": "negative", "+": "positive", "~": "bitwise_invert", "not": "logical_not"}
_FUNCTIONS = {name: name for name in (*FUNCTIONS, "real", "imag") if name != "where"}
_FUNCTIONS |= {"max": "maximum", "min": "minimum"}
_CONSTANTS = {"True": True, "False": False, "inf": math.inf, "nan": math.nan, "pi": math.pi}
_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}
_METHODS = {
    "when": "x.when(condition, otherwise)",
    "cast": "x.cast(float32)",
    "call": "x.call(exp), or x.call(max, [y])",
    "val": "N.val(), where N is an index or a size",
    "dtype": "y.cast(x[N].dtype())",
}


@dataclass(frozen=True)
class TypedValue:
    """A weak value comes from plain numbers and indexes alone, and takes its neighbours' type."""

    expr: Expr
    is_weak: bool = False
    is_literal: bool = False

    def type_beside(self, others: Iterable[TypedValue]) -> OperandType:
        dtype = self.expr.dtype
        if not self.is_weak or dtype not in (int64, dtypes.float64, dtypes.complex128):
            return dtype
        # Only a literal can be checked against a narrow integer's range, so an index stays wide.
        is_exact = all(other.expr.dtype.kind in "biu" for other in others)
        return dtype if is_exact and not self.is_literal else dtypes.PYTHON_TYPE[dtype]


def suggestion(name: str, names: Iterable[str]) -> str:
    return "".join(f"Did you mean '{x}'?" for x in difflib.get_close_matches(name[:40], names, 1))


def dtype_named(name: str, node: Node) -> DType:
    if name not in _DTYPES:
        raise node.span.error(f"there is no dtype '{name}'", f"There are {', '.join(_DTYPES)}.")
    return _DTYPES[name]


def number(node: Node, sign: int = 1) -> int | float | complex:
    text = node.text
    if text.endswith("j"):
        return complex(0, sign * float(text[:-1]))
    if not text.isdecimal():
        return sign * float(text)
    if len(text) > 20 or not -(2**63) <= sign * int(text) < 2**63:
        raise node.span.error(
            "this number does not fit in a 64-bit integer", "Write it as a float."
        )
    return sign * int(text)


def without_parentheses(node: Node) -> Node:
    while node.kind == "group":
        node = node.children[0]
    return node


def _literal(value: bool | int | float | complex) -> TypedValue:
    return TypedValue(Const(value, dtypes.OF_PYTHON[type(value)]), is_weak=True, is_literal=True)


def _convert(value: TypedValue, dtype: DType, node: Node) -> Expr:
    expr = value.expr
    if value.is_literal and isinstance(expr, Const) and expr.dtype is int64 and dtype.is_integer:
        if not dtype.limits[0] <= expr.value.real <= dtype.limits[1]:
            remedy = "Cast the other operand to a wider type."
            raise node.span.error(f"{expr.value} does not fit in {dtype}", remedy)
    return build.cast(expr, dtype)


def _promote(name: str, values: Sequence[TypedValue], node: Node) -> tuple[list[Expr], DType]:
    """A function's converted operands, and its result's type. A condition affects no other type."""
    beside = values[name == "where" :]
    try:
        types, dtype = function_signature(name, *(value.type_beside(beside) for value in values))
    except TypeError as error:
        raise node.span.error(str(error), "Convert an operand with .cast(dtype).") from None
    return [_convert(*pair, node) for pair in zip(values, types, strict=True)], dtype


class ValueBuilder(FormulaBuilder):
    def __init__(
        self,
        buffers: Mapping[str, Buffer],
        extents: Mapping[str, Size],
        symbols: Mapping[str, Symbol],
    ) -> None:
        """`extents` has the range of each of the statement's indexes, in the order of its axes."""
        super().__init__()
        self.buffers, self.extents, self.symbols = buffers, extents, symbols
        self.axes = {index: Var(index, int64) for index in extents}

    def formula(self, node: Node) -> tuple[Formula, list[Any]]:
        return self.finish(tuple(self.axes.values()), [self.value(node).expr])

    def value(self, node: Node, in_index: bool = False) -> TypedValue:
        """In the arithmetic of an index, `/` of integers rounds down, as no float could do."""
        match node.kind, node.children:
            case "number", _:
                return _literal(number(node))
            case "name", _:
                return self._name(node)
            case "group", (inner,):
                return self.value(inner, in_index)
            case "unary", (sign, operand) if sign.text == "-" and operand.kind == "number":
                return _literal(number(operand, -1))
            case "unary", (sign, operand):
                return self._apply(_UNARY[sign.text], [self.value(operand, in_index)], node)
            case "binary", (left, op, right) if op.text in ("and", "or"):
                return TypedValue(self._conditions([left, right], is_any=op.text == "or"))
            case "binary", (left, op, right):
                values = self.value(left, in_index), self.value(right, in_index)
                is_whole = in_index and all(value.expr.dtype.is_integer for value in values)
                symbol = "//" if is_whole and op.text == "/" else op.text
                return self._apply(_BINARY[symbol], values, op)
            case "comparison", _:
                return self._comparison(node)
            case "read", _:
                return self._read(node)
            case "call", (name, argument) if name.text == "const":
                return self.value(argument)
            case "call", (name, *arguments):
                return self._call(name.text, name, arguments)
            case "method", _:
                return self._method(node)
        raise node.span.error(f"expected a number here, not this {node.kind}")

    def _name(self, node: Node) -> TypedValue:
        name = node.text
        if name in self.axes or name in self.symbols:
            return TypedValue(self.axes.get(name) or self.size(self.symbols[name]), is_weak=True)
        if name in self.buffers:
            raise node.span.error(f"'{name}' needs its indexes", f"Write {name}[...].")
        if name in _CONSTANTS:
            return _literal(_CONSTANTS[name])
        raise node.span.error(
            f"'{name}' is no index of this statement, and no size of an input",
            f"Put it on the left, or to reduce over it, add `where {name} in ...`.",
        )

    def _apply(self, name: str, values: Sequence[TypedValue], node: Node) -> TypedValue:
        is_weak = all(value.is_weak for value in values)
        if name in ("real", "imag"):
            part = build.real if name == "real" else build.imag
            is_literal = values[0].is_literal and values[0].expr.dtype.kind != "c"
            return TypedValue(self.named(part(values[0].expr)), is_weak, is_literal)
        op, (operands, dtype) = FUNCTIONS[name], _promote(name, values, node)
        args = tuple(map(self.named, operands))
        if domain := op.domain:
            message = fault(domain.exception, f"{domain.text}\n{node.span.describe()}")
            self.body += (Check(x.condition, message) for x in build.domain_checks(op, args[-1]))
        return TypedValue(self.named(build.apply(op, args, dtype)), is_weak)

    def _read(self, node: Node) -> TypedValue:
        name, *places = node.children
        buffer, index = self.buffers[name.text], []
        for axis, (place, extent) in enumerate(zip(places, buffer.shape, strict=True)):
            value = self.value(place, in_index=True).expr
            if not value.dtype.is_integer:
                problem = f"an index must be an integer, not {value.dtype}"
                raise place.span.error(problem, "Convert it with .cast(int64).")
            if not any(value is var and self.extents[k] == extent for k, var in self.axes.items()):
                message = index_fault(buffer.name, axis, f"\n{place.span.describe()}")
                value = self.checked_index(value, self.size(extent), message)
            index.append(value)
        array = self.array(buffer, buffer.name, buffer.dtype, len(index))
        return TypedValue(self.load(array, tuple(index)))

    def _comparison(self, node: Node) -> TypedValue:
        operands, symbols = node.children[::2], node.children[1::2]
        for middle in operands[1:-1]:
            if middle.kind == "binary" and (op := middle.children[1]).text in ("&", "|", "^"):
                raise op.span.error(
                    f"`{op.text}` binds more tightly than the comparisons around it",
                    "Put each comparison in parentheses, or use `and` and `or`.",
                )
        if any(map(_has_chain, operands[1:-1])):
            raise node.span.error("a chain of comparisons is inside another", "Use `and`.")

        def compare(k: int) -> Expr:
            pair = [*map(self.value, operands[k : k + 2])]
            return self._apply(_BINARY[symbols[k].text], pair, symbols[k]).expr

        tests = [functools.partial(compare, k) for k in range(len(symbols))]
        return TypedValue(self._short_circuit(tests, is_any=False))

    def _conditions(self, nodes: Sequence[Node], *, is_any: bool) -> Expr:
        return self._short_circuit([functools.partial(self._condition, x) for x in nodes], is_any)

    def _short_circuit(self, tests: Sequence[Callable[[], Expr]], is_any: bool) -> Expr:
        """Each test is evaluated only if those before it leave the answer open."""
        if len(tests) <= 1:
            return tests[0]() if tests else Const(not is_any, bool_)
        first = self._short_circuit(tests[: len(tests) // 2], is_any)
        with self.scope() as body:
            rest: Arm = body, self._short_circuit(tests[len(tests) // 2 :], is_any)
        settled: Arm = [], Const(is_any, bool_)
        return self.choose(first, settled, rest) if is_any else self.choose(first, rest, settled)

    def _condition(self, node: Node) -> Expr:
        expr = self.value(node).expr
        if expr.dtype is not bool_:
            problem = f"a condition must be a bool, not {expr.dtype}"
            raise node.span.error(problem, "Compare it with something.")
        return expr

    def _call(self, name: str, node: Node, arguments: Sequence[Node]) -> TypedValue:
        if name not in _FUNCTIONS:
            if name == "const":
                raise node.span.error(f"const takes 1 argument, not {len(arguments)}")
            raise node.span.error(f"there is no function '{name}'", suggestion(name, _FUNCTIONS))
        function = _FUNCTIONS[name]
        if len(arguments) != (arity := FUNCTIONS[function].arity if function in FUNCTIONS else 1):
            plural = "s" * (arity > 1)
            raise node.span.error(f"{name} takes {arity} argument{plural}, not {len(arguments)}")
        return self._apply(function, [*map(self.value, arguments)], node)

    def _method(self, node: Node) -> TypedValue:
        owner, method, *arguments = node.children
        match method.text, arguments:
            case "when", [condition, otherwise]:
                return self._when(node, condition, otherwise, is_any=False)
            case "when", [condition, otherwise, Node("keyword", (key, how))]:
                if key.text != "merge_op" or _word(how) not in ("all", "any"):
                    raise key.span.error("the only keyword is merge_op=`all` or merge_op=`any`")
                return self._when(node, condition, otherwise, is_any=_word(how) == "any")
            case "cast", [target]:
                expr, dtype = self.value(owner).expr, self._dtype(target)
                if expr.dtype.kind == "c" and dtype.kind not in "bc":
                    problem = f"converting {expr.dtype} to {dtype} would lose the imaginary part"
                    raise target.span.error(problem, "Take real(...) or abs(...) first.")
                return TypedValue(self.named(build.cast(expr, dtype)))
            case "call", [function, *others]:
                listed = others[0].children if [x.kind for x in others] == ["list"] else others
                return self._call(_word(function), function, [owner, *listed])
            case "val", [] if owner.text in self.extents or owner.text in self.symbols:
                size = {**self.symbols, **self.extents}[owner.text]
                return TypedValue(self.size(size), is_weak=True)
        if method.text in _METHODS:
            problem = f".{method.text} cannot be used like this"
            raise method.span.error(problem, f"Write {_METHODS[method.text]}.")
        remedy = f"There are {', '.join(_METHODS)}. A function is called as in exp(x)."
        raise method.span.error(f"there is no method '{method.text}'", remedy)

    def _when(self, node: Node, condition: Node, otherwise: Node, *, is_any: bool) -> TypedValue:
        owner, method, *_ = node.children
        listed = condition.children if condition.kind == "list" else [condition]
        test = TypedValue(self._conditions(listed, is_any=is_any))
        with self.scope() as chosen_body:
            chosen = self.value(owner)
        with self.scope() as other_body:
            other = self.value(otherwise)
        (holds, a, b), _ = _promote("where", [test, chosen, other], method)
        choice = self.choose(holds, (chosen_body, a), (other_body, b))
        return TypedValue(choice, chosen.is_weak and other.is_weak)

    def _dtype(self, node: Node) -> DType:
        match node.kind, node.children:
            case "method", (owner, method) if method.text == "dtype":
                unused = ValueBuilder(self.buffers, self.extents, self.symbols)
                return unused.value(owner).expr.dtype
        return dtype_named(_word(node), node)


def _has_chain(node: Node) -> bool:
    """The middle of a chain is used twice, so chains within chains would double at each level."""
    is_chain = node.kind == "comparison" and len(node.children) > 3
    return is_chain or any(map(_has_chain, node.children))


def _word(node: Node) -> str:
    """A function's or a dtype's name, in any of the notation's spellings."""
    match node.kind, node.children:
        case "name", _:
            return node.text
        case "string", _:
            return node.text[1:-1]
        case "attribute", (owner, word) if owner.text == "strs":
            return word.text
    raise node.span.error("expected a name here, as in exp, `exp` or strs.exp")
