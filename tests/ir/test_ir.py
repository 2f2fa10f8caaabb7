"""The IR's constructors, printer, verifier and analyses."""

import math

import pytest

from pkport.analysis.cost import cost
from pkport.analysis.effects import written_arrays
from pkport.analysis.uniformity import divergence
from pkport.analysis.variables import temporaries
from pkport.dtypes import bool_, float64, int8, int64, uint8, uint64
from pkport.ir import build, walk
from pkport.ir.build import call, compare, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Block,
    Exit,
    Extent,
    For,
    If,
    Kernel,
    Label,
    Load,
    Loop,
    Pattern,
    Store,
    Var,
)
from pkport.ir.primitives import PRIMITIVES
from pkport.ir.printer import format_body
from pkport.ir.verify import InvalidKernelError, verify

i, k, x, total = Var("i", int64), Var("k", int64), Var("x", float64), Var("x", float64)
a, done = Array("a", float64, 1), Label("done")
LOOP = For(
    k,
    const(0),
    Extent(a, 0),
    const(1),
    (
        If(compare("equal", k, i), (Exit(done),)),
        Load(x, a, (k,)),
        Assign(total, call("add", total, x)),
    ),
)
BODY = (Block(done, (LOOP,)), Store(a, (i,), total))


def kernel(body):
    return Kernel("example", Pattern.FOR, (i,), (Var("span", int64),), (a,), body)


def test_the_printer_tells_variables_of_one_name_apart():
    verify(kernel(BODY))
    assert format_body(BODY).splitlines() == [
        "block done:",
        "  for k in range(0, a.shape[0]):",
        "    if k == i:",
        "      exit done",
        "    x = a[k]",
        "    x.1 = x.1 + x",
        "a[i] = x.1",
    ]


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        (Exit(done), "outside its block"),
        (Assign(i, const(0)), "assigns to a parameter"),
        (Assign(x, total), "nothing sets"),
        (Assign(x, i), "int64 where float64 belongs"),
        (Assign(k, call("add", i, const(1, int8))), "mixes types"),
        (Assign(k, call("sqrt", i)), "applies sqrt to int64"),
        (Load(x, a, (i, i)), "number of indexes"),
        (Load(x, Array("b", float64, 1), (i,)), "no parameter"),
    ],
)
def test_the_verifier_names_the_broken_rule(statement, problem):
    with pytest.raises(InvalidKernelError, match=problem):
        verify(kernel((statement,)))


def test_constants_wrap_and_compare_exactly():
    assert (const(-1, uint8).value, const(200, int8).value) == (255, -56)
    assert compare("less", const(-1), const(2**64 - 1, uint64)) == build.TRUE


def test_zeros_of_two_signs_are_different_constants():
    assert const(0.0, float64) != const(-0.0, float64)
    assert len({const(0.5, float64), const(0.5, float64)}) == 1


def test_each_reduction_has_its_identity():
    cases = [("add", int8), ("multiply", int8), ("bitwise_and", uint8), ("bitwise_and", bool_)]
    cases += [("min", int8), ("max", float64)]
    found = [build.identity(PRIMITIVES[name], dtype).value for name, dtype in cases]
    assert found == [0, 1, 255, True, 127, -math.inf]


def test_divergence_follows_an_exit_that_only_some_items_take():
    found = divergence(BODY, [i])
    assert found.labels == {done}
    assert total in found.varying
    assert k not in found.varying


def test_analyses_see_into_nested_bodies():
    assert walk.assigned(BODY) == {k, x, total}
    assert temporaries(BODY) == {k, x}
    assert written_arrays(BODY) == {a}
    assert walk.exits((LOOP,)) == {done}
    assert cost(BODY) == cost((Loop(()),)) == math.inf
