"""The rows of bits, truth values, comparisons and choices."""

from __future__ import annotations

import cmath
import functools
import math
from typing import Any

import numpy as np

from pkport.dtypes import bool_
from pkport.ir.primitives.arithmetic import common_type
from pkport.ir.primitives.table import REAL, OperandType, Signature, call, row, simd_row

COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


def _all_bools(*operands: OperandType) -> Signature:
    return (bool_,) * len(operands), bool_


def _choice_type(condition: OperandType, *choices: OperandType) -> Signature:
    inputs, dtype = common_type(*choices)
    return (bool_, *inputs), dtype


def _winners_share(m: Any, g: Any, loses: Any, ties: Any) -> Any:
    """An operand's part of the gradient of a minimum or a maximum."""
    return m.where(loses, 0, m.where(ties, 0.5 * g, g))


def _extreme(name: str, on_floats: str) -> dict[str, str]:
    on_bools = "{0} & {1}" if name == "min" else "{0} | {1}"
    return {"b": on_bools, "iu": call(f"pk_{name}", 2), "f": call(on_floats, 2)}


simd_row("bitwise_and", {"biu": "{0} & {1}"}, doc=("The bits that both have", "6, 3", "2"))
simd_row("bitwise_or", {"biu": "{0} | {1}"}, doc=("The bits that either has", "6, 3", "7"))
simd_row("bitwise_xor", {"biu": "{0} ^ {1}"}, doc=("The bits that only one has", "6, 3", "5"))
simd_row(
    "invert",
    {"b": "!{0}", "iu": "~{0}"},
    public="bitwise_invert",
    doc=("The other bits", "0", "-1"),
)
for _name, _doc in (
    ("left_shift", ("The bits of x1 moved up by x2", "1, 3", "8")),
    ("right_shift", ("The bits of x1 moved down by x2", "8, 3", "1")),
):
    simd_row(_name, {"iu": call(f"pk_{_name}", 2)}, public=f"bitwise_{_name}", doc=_doc)
row("bitwise_count", {"iu": "pk_bit_count({0})"})

_logical_row = functools.partial(row, kinds="b", agrees="b", types=_all_bools)
_logical_row(
    "logical_and",
    formula=lambda m, a, b: m.bitwise_and(a, b),
    doc=("The test that both are true", "True, 0.0", "False"),
)
_logical_row(
    "logical_or",
    formula=lambda m, a, b: m.bitwise_or(a, b),
    doc=("The test that either is true", "True, 0.0", "True"),
)
_logical_row(
    "logical_xor",
    formula=lambda m, a, b: m.bitwise_xor(a, b),
    doc=("The test that only one is true", "True, 2", "False"),
)
_logical_row(
    "logical_not", formula=lambda m, x: m.invert(x), doc=("The test for being false", "0.0", "True")
)

for _name, _symbol in COMPARISONS.items():
    _kinds = REAL + "c" if _symbol in ("==", "!=") else REAL
    _doc = f"The test x1 {_symbol} x2", "1, 1", str(getattr(np, _name)(1, 1))
    simd_row(_name, {_kinds: f"{{0}} {_symbol} {{1}}"}, doc=_doc)
for _name, _on_integers, _doc in (
    ("isnan", "false", ("The test for NaN", "pk.nan", "True")),
    ("isinf", "false", ("The test for an infinity", "pk.inf", "True")),
    ("isfinite", "true", ("The test for being neither infinite nor NaN", "pk.inf", "False")),
):
    row(
        _name,
        {"biu": _on_integers, "f": call(f"pk_{_name}"), "c": call(f"pk_complex_{_name}")},
        vector_kinds="f",
        translates=(getattr(math, _name), getattr(cmath, _name)),
        doc=_doc,
    )
row("signbit", {"f": "{lib}signbit({0}) != 0"}, doc=("The test for a minus sign", "-0.0", "True"))

# Python's min and max keep their first operand unless the second beats it, so order matters at NaN.
simd_row("min", _extreme("min", "pk_min"), reference=min)
simd_row("max", _extreme("max", "pk_max"), reference=max)
simd_row(
    "minimum",
    _extreme("min", "pk_minimum"),
    doc=("The lesser, or NaN if either is", "1, 2", "1"),
    derivative=(
        lambda m, g, a, b: _winners_share(m, g, a > b, a == b),
        lambda m, g, a, b: _winners_share(m, g, b > a, a == b),
    ),
)
simd_row(
    "maximum",
    _extreme("max", "pk_maximum"),
    doc=("The greater, or NaN if either is", "1, pk.nan", "nan"),
    derivative=(
        lambda m, g, a, b: _winners_share(m, g, a < b, a == b),
        lambda m, g, a, b: _winners_share(m, g, b < a, a == b),
    ),
)
simd_row(
    "fmin",
    _extreme("min", "pk_fmin"),
    doc=("The lesser that is no NaN", "1, pk.nan", "1.0"),
    derivative=(
        lambda m, g, a, b: m.where((a <= b) | m.isnan(b), g, 0),
        lambda m, g, a, b: m.where((a <= b) | m.isnan(b), 0, g),
    ),
)
simd_row(
    "fmax",
    _extreme("max", "pk_fmax"),
    doc=("The greater that is no NaN", "1, pk.nan", "1.0"),
    derivative=(
        lambda m, g, a, b: m.where((a >= b) | m.isnan(b), g, 0),
        lambda m, g, a, b: m.where((a >= b) | m.isnan(b), 0, g),
    ),
)

# These two have no `doc`, since `pk.where` and `pk.clip` are written by hand.
row(
    "where",
    formula=lambda m, condition, a, b: m.where(condition, a, b),
    kinds="biufc",
    types=_choice_type,
    derivative=(None, lambda m, g, a: m.where(a, g, 0), lambda m, g, a: m.where(a, 0, g)),
)
row(
    "clip",
    formula=lambda m, x, low, high: m.minimum(m.maximum(x, low), high),
    kinds=REAL,
    types=np.maximum,
    derivative=(
        lambda m, g, a, b, c: m.where((a >= b) & (a <= c), g, 0),
        lambda m, g, a, b, out: m.where((out == b) & (a != b), g, 0),
        lambda m, g, a, b, c, out: m.where(((a > c) | (b > c)) & (out != b), g, 0),
    ),
)
