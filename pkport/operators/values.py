"""Gives the right side of a statement its types, by NumPy's rules."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pkport import dtypes
from pkport.dtypes import DType, bool_, int64
from pkport.ir import build
from pkport.ir.nodes import Const
from pkport.ir.primitives import FUNCTIONS, PRIMITIVES, OperandType, function_signature
from pkport.operators.sizes import Size
from pkport.operators.syntax import Node
from pkport.operators.terms import Apply, Axis, Cast, Choice, Length, Read, Tensor, Term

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
class Value:
    """A weak value comes from plain numbers and indexes alone, and takes its neighbours' type."""

    term: Term
    is_weak: bool = False

    def type_beside(self, others: Iterable[Value]) -> OperandType:
        dtype = self.term.dtype
        if not self.is_weak or dtype not in (int64, dtypes.float64, dtypes.complex128):
            return dtype
        # Only a literal can be checked against a narrow integer's range, so an index stays wide.
        is_exact = all(each.term.dtype.kind in "biu" for each in others)
        return dtype if is_exact and not isinstance(self.term, Const) else dtypes.PYTHON_TYPE[dtype]


def suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f"Did you mean '{x}'?" for x in difflib.get_close_matches(name[:40], known, 1))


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


def ungrouped(node: Node) -> Node:
    while node.kind == "group":
        node = node.children[0]
    return node


def _literal(value: bool | int | float | complex) -> Value:
    return Value(Const(value, dtypes.OF_PYTHON[type(value)]), is_weak=True)


def _converted(value: Value, dtype: DType, node: Node) -> Term:
    term = value.term
    if isinstance(term, Const) and term.dtype is int64 and dtype.is_integer:
        if not dtype.limits[0] <= term.value.real <= dtype.limits[1]:
            remedy = "Cast the other operand to a wider type."
            raise node.span.error(f"{term.value} does not fit in {dtype}", remedy)
    return term if term.dtype is dtype else Cast(term, dtype)


def _arity(name: str) -> int:
    return FUNCTIONS[name].arity if name in FUNCTIONS else 1


def _coerced(name: str, values: Sequence[Value], node: Node) -> tuple[tuple[Term, ...], DType]:
    """For "where", the first of `values` is the condition."""
    beside = values[name == "where" :]
    try:
        types, dtype = function_signature(name, *(each.type_beside(beside) for each in values))
    except TypeError as error:
        raise node.span.error(str(error), "Convert an operand with .cast(dtype).") from None
    pairs = zip(values, types, strict=True)
    return tuple(_converted(each, wanted, node) for each, wanted in pairs), dtype


def _applied(name: str, values: Sequence[Value], node: Node) -> Value:
    is_weak, first = all(each.is_weak for each in values), values[0].term
    if name in ("real", "imag"):
        if first.dtype.kind == "c":
            return Value(Apply(PRIMITIVES[name], (first,), first.dtype.part, node.span), is_weak)
        return values[0] if name == "real" else Value(build.const(0, first.dtype), is_weak)
    args, dtype = _coerced(name, values, node)
    return Value(Apply(FUNCTIONS[name], args, dtype, node.span), is_weak)


def _joined(conditions: Sequence[Term], *, is_any: bool) -> Term:
    """Each is looked at only if those before it leave the answer open."""
    if len(conditions) <= 1:
        return conditions[0] if conditions else Const(not is_any, bool_)
    half, settled = len(conditions) // 2, Const(is_any, bool_)
    first, rest = (_joined(each, is_any=is_any) for each in (conditions[:half], conditions[half:]))
    return Choice(first, settled, rest, bool_) if is_any else Choice(first, rest, settled, bool_)


class Typer:
    def __init__(
        self, tensors: Mapping[str, Tensor], indexes: Mapping[str, Size], sizes: Collection[str]
    ) -> None:
        self.tensors, self.indexes, self.sizes = tensors, indexes, sizes

    def value(self, node: Node, in_index: bool = False) -> Value:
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
                return _applied(_UNARY[sign.text], [self.value(operand, in_index)], node)
            case "binary", (left, op, right) if op.text in ("and", "or"):
                sides = self._condition(left), self._condition(right)
                return Value(_joined(sides, is_any=op.text == "or"))
            case "binary", (left, op, right):
                values = self.value(left, in_index), self.value(right, in_index)
                is_whole = in_index and all(each.term.dtype.is_integer for each in values)
                symbol = "//" if is_whole and op.text == "/" else op.text
                return _applied(_BINARY[symbol], values, op)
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

    def _name(self, node: Node) -> Value:
        name = node.text
        if name in self.indexes or name in self.sizes:
            return Value(Axis(name) if name in self.indexes else Length(name), is_weak=True)
        if name in self.tensors:
            raise node.span.error(f"'{name}' needs its indexes", f"Write {name}[...].")
        if name in _CONSTANTS:
            return _literal(_CONSTANTS[name])
        raise node.span.error(
            f"'{name}' is no index of this statement, and no size of an input",
            f"Put it on the left, or to reduce over it, add `where {name} in ...`.",
        )

    def _read(self, node: Node) -> Value:
        name, *places = node.children
        index = tuple([self.value(each, in_index=True).term for each in places])
        for term, place in zip(index, places, strict=True):
            if not term.dtype.is_integer:
                problem = f"an index must be an integer, not {term.dtype}"
                raise place.span.error(problem, "Convert it with .cast(int64).")
        return Value(Read(self.tensors[name.text], index, tuple(each.span for each in places)))

    def _comparison(self, node: Node) -> Value:
        operands, symbols = node.children[::2], node.children[1::2]
        for each in operands[1:-1]:
            if each.kind == "binary" and each.children[1].text in ("&", "|", "^"):
                raise each.children[1].span.error(
                    f"`{each.children[1].text}` binds more tightly than the comparisons around it",
                    "Put each comparison in parentheses, or use `and` and `or`.",
                )
        if len(symbols) > 1 and any(_has_chain(each) for each in operands[1:-1]):
            raise node.span.error("a chain of comparisons is inside another", "Use `and`.")
        values = [self.value(each) for each in operands]
        tests = [
            _applied(_BINARY[x.text], values[k : k + 2], x).term for k, x in enumerate(symbols)
        ]
        return Value(_joined(tests, is_any=False))

    def _condition(self, node: Node) -> Term:
        term = self.value(node).term
        if term.dtype is not bool_:
            problem = f"a condition must be a bool, not {term.dtype}"
            raise node.span.error(problem, "Compare it with something.")
        return term

    def _call(self, name: str, node: Node, arguments: Sequence[Node]) -> Value:
        if name not in _FUNCTIONS:
            if name == "const":
                raise node.span.error(f"const takes 1 argument, not {len(arguments)}")
            raise node.span.error(f"there is no function '{name}'", suggestion(name, _FUNCTIONS))
        if len(arguments) != (arity := _arity(_FUNCTIONS[name])):
            plural = "s" * (arity > 1)
            raise node.span.error(f"{name} takes {arity} argument{plural}, not {len(arguments)}")
        return _applied(_FUNCTIONS[name], [self.value(each) for each in arguments], node)

    def _method(self, node: Node) -> Value:
        owner, method, *arguments = node.children
        match method.text, arguments:
            case "when", [condition, otherwise]:
                return self._when(node, condition, otherwise, is_any=False)
            case "when", [condition, otherwise, Node("keyword", (key, how))]:
                if key.text != "merge_op" or _word(how) not in ("all", "any"):
                    raise key.span.error("the only keyword is merge_op=`all` or merge_op=`any`")
                return self._when(node, condition, otherwise, is_any=_word(how) == "any")
            case "cast", [target]:
                term, dtype = self.value(owner).term, self._dtype(target)
                if term.dtype.kind == "c" and dtype.kind not in "bc":
                    problem = f"converting {term.dtype} to {dtype} would lose the imaginary part"
                    raise target.span.error(problem, "Take real(...) or abs(...) first.")
                return Value(Cast(term, dtype))
            case "call", [function, *others]:
                listed = others[0].children if [x.kind for x in others] == ["list"] else others
                return self._call(_word(function), function, [owner, *listed])
            case "val", [] if owner.text in self.indexes or owner.text in self.sizes:
                return Value(Length(self.indexes.get(owner.text, owner.text)), is_weak=True)
        if method.text in _METHODS:
            problem = f".{method.text} cannot be used like this"
            raise method.span.error(problem, f"Write {_METHODS[method.text]}.")
        remedy = f"There are {', '.join(_METHODS)}. A function is called as in exp(x)."
        raise method.span.error(f"there is no method '{method.text}'", remedy)

    def _when(self, node: Node, condition: Node, otherwise: Node, *, is_any: bool) -> Value:
        owner, method, *_ = node.children
        listed = condition.children if condition.kind == "list" else [condition]
        test = Value(_joined([self._condition(each) for each in listed], is_any=is_any))
        sides = self.value(owner), self.value(otherwise)
        (holds, a, b), dtype = _coerced("where", [test, *sides], method)
        return Value(Choice(holds, a, b, dtype), all(each.is_weak for each in sides))

    def _dtype(self, node: Node) -> DType:
        match node.kind, node.children:
            case "method", (owner, method) if method.text == "dtype":
                return self.value(owner).term.dtype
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
