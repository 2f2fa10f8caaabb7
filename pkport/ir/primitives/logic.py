"""The rows of bits, truth values, comparisons and choices."""

from __future__ import annotations

import builtins
import cmath
import math
import operator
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


def _extreme_rows(name: str, word: str, on_bools: str, beats: Any, reaches: Any) -> None:
    """Add min, minimum and fmin, or max, maximum and fmax. They differ only at NaN."""

    def add(op: str, **columns: Any) -> None:
        spellings = {"b": on_bools, "iu": call(f"pk_{name}", 2), "f": call(f"pk_{op}", 2)}
        simd_row(op, spellings, **columns)

    def share(m: Any, g: Any, own: Any, other: Any) -> Any:
        return m.where(beats(other, own), 0, m.where(own == other, 0.5 * g, g))

    # Python's keeps its first operand unless the second beats it.
    add(name, reference=getattr(builtins, name))
    add(
        f"{name}imum",
        doc=(f"The {word}, or NaN if either is", "1, pk.nan", "nan"),
        derivative=(lambda m, g, a, b: share(m, g, a, b), lambda m, g, a, b: share(m, g, b, a)),
    )
    add(
        f"f{name}",
        doc=(f"The {word} that is no NaN", "1, pk.nan", "1.0"),
        derivative=(
            lambda m, g, a, b: m.where(reaches(a, b) | m.isnan(b), g, 0),
            lambda m, g, a, b: m.where(reaches(a, b) | m.isnan(b), 0, g),
        ),
    )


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

for _name, _decomposition, _claim, *_example in (
    ("and", lambda m, a, b: m.bitwise_and(a, b), "that both are true", "True, 0.0", "False"),
    ("or", lambda m, a, b: m.bitwise_or(a, b), "that either is true", "True, 0.0", "True"),
    ("xor", lambda m, a, b: m.bitwise_xor(a, b), "that only one is true", "True, 2", "False"),
    ("not", lambda m, x: m.invert(x), "for being false", "0.0", "True"),
):
    _columns: Any = {"types": _all_bools, "doc": (f"The test {_claim}", *_example)}
    row(f"logical_{_name}", decomposition=_decomposition, kinds="b", agrees="b", **_columns)

for _name, _symbol in COMPARISONS.items():
    _spellings = {REAL: f"{{0}} {_symbol} {{1}}"}
    if _symbol in ("==", "!="):
        _spellings["c"] = "!" * (_symbol == "!=") + call("pk_complex_equal", 2)
    _doc = f"The test x1 {_symbol} x2", "1, 1", str(getattr(np, _name)(1, 1))
    simd_row(_name, _spellings, doc=_doc)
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
simd_row("signbit", {"f": call("pk_signbit")}, doc=("The test for a minus sign", "-0.0", "True"))

_extreme_rows("min", "lesser", "{0} & {1}", operator.lt, operator.le)
_extreme_rows("max", "greater", "{0} | {1}", operator.gt, operator.ge)

# These two have no `doc`, since `pk.where` and `pk.clip` are written by hand.
row(
    "where",
    decomposition=lambda m, condition, a, b: m.where(condition, a, b),
    kinds="biufc",
    types=_choice_type,
    derivative=(None, lambda m, g, a: m.where(a, g, 0), lambda m, g, a: m.where(a, 0, g)),
)
row(
    "clip",
    decomposition=lambda m, x, low, high: m.minimum(m.maximum(x, low), high),
    kinds=REAL,
    types=np.maximum,
    derivative=(
        lambda m, g, a, b, c: m.where((a >= b) & (a <= c), g, 0),
        lambda m, g, a, b, out: m.where((out == b) & (a != b), g, 0),
        lambda m, g, a, b, c, out: m.where(((a > c) | (b > c)) & (out != b), g, 0),
    ),
)
