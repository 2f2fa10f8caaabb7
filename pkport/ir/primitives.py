"""The table of primitives: each operation's type rule, C++ spelling and NumPy meaning."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkport.dtypes import DType, as_dtype
from pkport.ir.libm import scalar_function

# An operand's type: a dtype, or `int`, `float` or `complex` for a weak Python number.
OperandType = DType | type
Signature = tuple[tuple[DType, ...], DType]  # what the operands are converted to, and the result


class HalfPrecisionError(TypeError):
    pass


@dataclass(frozen=True)
class Domain:
    """What an integer operation needs of its right operand, as a comparison with zero."""

    comparison: str
    exception: type[Exception]
    text: str

    def holds(self, values: Any) -> bool:
        """Of a number, or of all the elements of an array."""
        if self.comparison == "not_equal":
            return bool(values) if type(values) is int else np.count_nonzero(values) == values.size
        return values >= 0 if type(values) is int else not np.count_nonzero(values < 0)


@dataclass(frozen=True, eq=False)
class Primitive:
    """One operation on scalars. It is total: an integer division by zero gives 0, as in NumPy."""

    name: str
    # By the kinds ("biufc") of the first operand. {0}, {1}... are the operands, {T} is the
    # result's type, and {f} is C's suffix for float32. The pk_ names are in the prelude.
    cpp: Mapping[str, str]
    reference: Callable[..., Any] | None = None
    types: np.ufunc | None = None  # the ufunc whose type rule it follows
    vector_kinds: str = ""  # for these kinds, the same spelling works on vectors
    vector_routine: str | None = None  # its name in the C library's vector math
    cost: float = 1  # in additions
    rule: Callable[..., Signature] | None = None  # a type rule that no ufunc has
    expand: Callable[..., Any] | None = None  # builds it from other primitives, as its spelling
    domain: Domain | None = None
    agrees: str = ""  # for these kinds, the ufunc of `types` has the same meaning, and is quicker
    _spelling: dict[str, str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        by_kind = {kind: text for kinds, text in self.cpp.items() for kind in kinds}
        object.__setattr__(self, "_spelling", by_kind)

    def __repr__(self) -> str:
        return self.name

    def spelling(self, dtype: DType) -> str | None:
        return self._spelling.get(dtype.kind)

    def domain_for(self, dtype: DType) -> Domain | None:
        return self.domain if dtype.is_integer else None

    @functools.cache  # noqa: B019 (primitives live as long as the process)
    def signature(self, *operands: OperandType) -> Signature:
        """Raises TypeError for operands that it does not take."""
        if self.rule:
            return self.rule(*operands)
        assert self.types is not None
        given = [kind.dtype if isinstance(kind, DType) else kind for kind in operands]
        # An operation with more operands than its ufunc takes them all in one common type.
        while len(given) > self.types.nin:
            given.sort(key=lambda kind: isinstance(kind, np.dtype))  # two weak ones would harden
            given[-2:] = [np.add.resolve_dtypes((*given[-2:], None))[-1]]
        try:
            *inputs, result = self.types.resolve_dtypes((*given, None))
        except TypeError:
            inputs, result = [], np.dtype(object)
        if result == np.float16:
            raise HalfPrecisionError(
                f"NumPy computes this {self.name} in float16, which pkport lacks"
            )
        if not inputs or inputs[0].kind not in self._spelling:
            names = " and ".join(getattr(kind, "__name__", str(kind)) for kind in operands)
            raise TypeError(f"{self.name} is not defined for {names}")
        inputs += inputs[-1:] * (len(operands) - len(inputs))
        return tuple(map(as_dtype, inputs)), as_dtype(result)


PRIMITIVES: dict[str, Primitive] = {}
_REAL = "biuf"
_DIVISOR = Domain("not_equal", ZeroDivisionError, "integer division or modulo by zero")
_EXPONENT = Domain(
    "greater_equal",
    ValueError,
    "integers to negative integer powers are not allowed; write 10.0**-3, not 10**-3",
)


def _row(name: str, cpp: Mapping[str, str], vector_kinds: str = "", **columns: Any) -> None:
    """A primitive with a ufunc's name has that ufunc's meaning and type rule."""
    if isinstance(ufunc := getattr(np, name, None), np.ufunc):
        columns = {"reference": ufunc, "types": ufunc, **columns}
    PRIMITIVES[name] = Primitive(name, cpp, vector_kinds=vector_kinds, **columns)


def _operands(arity: int) -> str:
    return ", ".join(f"{{{number}}}" for number in range(arity))


def _helper(name: str, arity: int) -> str:
    return f"pk_{name}({_operands(arity)})"


def _builtin(name: str, arity: int = 1) -> str:
    return f"__builtin_{name}{{f}}({_operands(arity)})"


def _math(name: str, c_name: str, *, vector: bool = True, has_complex: bool = False) -> None:
    like = getattr(np, name, np.cbrt)
    cpp = {"f": _builtin(c_name, like.nin)}
    if has_complex:
        cpp["c"] = f"pk_from_c(__builtin_c{c_name}{{f}}(pk_to_c({{0}})))"
    columns: dict[str, Any] = (
        {} if hasattr(np, name) else {"reference": scalar_function(c_name), "types": like}
    )
    _row(name, cpp, vector_routine=c_name if vector else None, cost=40, **columns)


_row("add", {"b": "{0} | {1}", "iufc": "{0} + {1}"}, _REAL)
_row("subtract", {"iufc": "{0} - {1}"}, _REAL)
_row("multiply", {"b": "{0} & {1}", "iufc": "{0} * {1}"}, _REAL)
_row("divide", {"fc": "{0} / {1}"}, _REAL, cost=8)
_row("negative", {"iufc": "-{0}"}, _REAL)
_row("positive", {"iufc": "{0}"}, _REAL)
_row("conjugate", {"iuf": "{0}", "c": _helper("conjugate", 1)}, _REAL)
_row("absolute", {"bu": "{0}", "i": "pk_abs({0})", "f": "pk_fabs({0})", "c": "pk_norm({0})"}, _REAL)
_row("fabs", {"f": "pk_fabs({0})"}, _REAL)
_row("square", {"iufc": _helper("square", 1)}, _REAL)
_row("sign", {"iuf": _helper("sign", 1), "c": _helper("direction", 1)}, _REAL, cost=3)
_row("fma", {"f": _helper("fma", 3)}, "f", reference=scalar_function("fma"), types=np.hypot)
for _name in "floor_divide", "remainder":
    _row(
        _name, {"iu": _helper(f"int_{_name}", 2), "f": _helper(_name, 2)}, cost=16, domain=_DIVISOR
    )
_row("fmod", {"iu": _helper("int_fmod", 2), "f": _builtin("fmod", 2)}, cost=16, domain=_DIVISOR)
_row(
    "ieee_remainder",
    {"f": _builtin("remainder", 2)},
    reference=scalar_function("remainder"),
    types=np.hypot,
    cost=40,
)
_row(
    "power",
    {"iu": _helper("int_power", 2), "f": _builtin("pow", 2), "c": _helper("complex_power", 2)},
    vector_routine="pow",
    cost=60,
    domain=_EXPONENT,
)
_row("gcd", {"iu": _helper("gcd", 2)}, cost=60)

for _name, _symbol in ("and", "&"), ("or", "|"), ("xor", "^"):
    _row(f"bitwise_{_name}", {"biu": f"{{0}} {_symbol} {{1}}"}, _REAL)
_row("invert", {"b": "!{0}", "iu": "~{0}"}, _REAL)
for _name in "left_shift", "right_shift":
    _row(_name, {"iu": _helper(_name, 2)}, _REAL)
_row("bitwise_count", {"iu": _helper("bit_count", 1)})

COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
for _name, _symbol in COMPARISONS.items():
    _row(_name, {_REAL + "c" * ("equal" in _name.split("not_")): f"{{0}} {_symbol} {{1}}"}, _REAL)
for _name in "isnan", "isinf", "isfinite":
    _never = "true" if _name == "isfinite" else "false"
    _row(_name, {"biu": _never, "f": _helper(_name, 1), "c": _helper(f"complex_{_name}", 1)}, "f")
_row("signbit", {"f": "__builtin_signbit({0}) != 0"})

# Python's min and max keep their first operand unless the second beats it, so order matters at NaN.
for _name, _python, _on_bools in ("min", min, "{0} & {1}"), ("max", max, "{0} | {1}"):
    _row(_name, {"b": _on_bools, "iuf": _helper(_name, 2)}, _REAL, reference=_python)
    for _ufunc in f"{_name}imum", f"f{_name}":
        _row(_ufunc, {"b": _on_bools, "iu": _helper(_name, 2), "f": _helper(_ufunc, 2)}, _REAL)

for _name in "floor", "ceil", "trunc":
    _row(_name, {"biu": "{0}", "f": _helper(_name, 1)}, _REAL)
_row("rint", {"f": _helper("rint", 1)}, _REAL)
_row("copysign", {"f": _helper("copysign", 2)}, _REAL)
_row("nextafter", {"f": _builtin("nextafter", 2)}, cost=16)
_row("ldexp", {"f": _helper("ldexp", 2)}, cost=16)
_row(
    "sqrt", {"f": "pk_sqrt({0})", "c": "pk_from_c(__builtin_csqrt{f}(pk_to_c({0})))"}, "f", cost=10
)
for _name in "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh":
    _math(_name, _name, has_complex=True)
for _name in "sin", "cos", "tan", "sinh", "cosh", "tanh":
    _math(f"arc{_name}", f"a{_name}", has_complex=True)
for _name in "exp2", "expm1", "log2", "log10", "log1p", "hypot", "erf", "erfc":
    _math(_name, _name)
_math("arctan2", "atan2")
_math("cbrt", "cbrt", vector=False)  # the vector routine misses the roots of some perfect cubes
for _name in "j0", "j1":  # clang has no builtins for these
    _row(
        f"bessel_{_name}",
        {"f": f"pk_{_name}{{f}}({{0}})"},
        cost=40,
        reference=scalar_function(_name),
        types=np.cbrt,
    )
_math("gamma", "tgamma", vector=False)
_math("lgamma", "lgamma", vector=False)

# The rest have no type rule: `build` gives their result types.
_row("and", {"b": "{0} && {1}"}, _REAL)
_row("or", {"b": "{0} || {1}"}, _REAL)
_row("select", {"b": "{0} ? {1} : {2}"}, _REAL)
_row("convert", {_REAL: "({T}){0}", "c": "pk_convert<{T}>({0})"}, "iuf")
_row("keep_below", {"f": _helper("keep_below", 2)}, _REAL)  # x if |x| < limit, else -limit
_row("shift_up", {"iu": "{0} << {1}"}, _REAL)  # by a constant below the width
_row("shift_down", {"iu": "{0} >> {1}"}, _REAL)
_row("real", {"c": "{0}.re"})
_row("imag", {"c": "{0}.im"})
_row("complex", {"f": "{T}{{{0}, {1}}}"})
_row("python_divide", {"c": _helper("python_divide", 2)}, cost=16)  # rounds unlike NumPy's
_row("exact_quotient", {"i": _helper("exact_quotient", 2)})  # too rarely run to cost anything
_row("binary_exponent", {"f": _helper("binary_exponent", 1)}, cost=16)
_row("range_length", {"i": _helper("range_length", 3)}, cost=16)
_row("exchange", {_REAL: "{1}"})
_row("compare_exchange", {_REAL: "{0} == {1} ? {2} : {0}"})
_row("strip_end", {"i": _helper("strip_end", 2)})

# Between scalars and lanes.
_row("splat", {_REAL: "pk_splat<{T}>({0})"}, _REAL)
_row("count_from", {"i": "pk_count_from<{T}>({0})"}, _REAL)  # x, x + 1, x + 2...
_row("any_lane", {"b": "pk_any({0})"}, _REAL)
_row("rarely_any_lane", {"b": "PK_UNLIKELY(pk_any({0}))"}, _REAL)
_row("first_lane", {_REAL: "{0}[pk_first({1})]"}, _REAL)  # the first for which the mask is set
