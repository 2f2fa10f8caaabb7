"""The shared printer takes all that is particular to a language from its Dialect."""

import math
from pathlib import Path

import pytest

import pkport as pk
from pkport.backends.cuda.dialect import CUDA_DIALECT
from pkport.backends.printer.dialect import Dialect
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.ir.build import call, const
from pkport.ir.nodes import Var

PLAIN_C = Dialect(
    name="plain",
    templates=Path(),
    headers=(),
    library="",
    infinity="INFINITY",
    nan="NAN",
    wraps=False,
    float_suffix="",
    cast="({T})({0})",
    zeroed=" = 0",
)
X, K, Z = Var("x", pk.float32), Var("k", pk.int8), Var("z", pk.complex64)


@pytest.mark.parametrize(
    ("expr", "plain", "cuda"),
    [
        (
            call("hypot", X, const(math.inf, pk.float32)),
            "hypot(x, INFINITY)",
            "::hypotf(x, pk_inff())",
        ),
        (call("gamma", X), "tgamma(x)", "float(::tgamma(double(x)))"),
        (call("add", K, const(1, pk.int8)), "pk_add(k, (i8)(1))", "pk_add(k, i8(1))"),
        (call("bitwise_or", K, K), "(i8)(k | k)", "i8(k | k)"),
    ],
)
def test_each_dialect_has_its_own_words(expr, plain, cuda):
    assert ExpressionPrinter(PLAIN_C)(expr) == plain
    assert ExpressionPrinter(CUDA_DIALECT)(expr) == cuda


def test_a_declaration_needs_no_cpp():
    assert ExpressionPrinter(PLAIN_C).declaration(X) == "float x = 0;"


def test_a_spelling_that_a_dialect_lacks_is_named():
    with pytest.raises(NotImplementedError, match="exp has no plain spelling for complex64"):
        ExpressionPrinter(PLAIN_C)(call("exp", Z))
