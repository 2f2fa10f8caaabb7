import functools
import inspect
import math
import weakref

import numpy as np
import pytest
from support import load_module

import pkport as pk
from pkport.array.api import elementwise_functions

NAMES = sorted(
    name
    for name, function in vars(elementwise_functions).items()
    if getattr(function, "__module__", "") == elementwise_functions.__name__ and hasattr(pk, name)
)
OUTSIDE_NUMPY = {
    **{name: getattr(math, name) for name in ("erf", "erfc", "lgamma")},
    **{"tgamma": math.gamma, "rsqrt": lambda x: x**-0.5},
}


def operands(name):
    if name.startswith("bitwise"):
        return (6, 3)[: getattr(np, name).nin]
    if name == "clip":
        return 0.75, 0.0, 0.5
    return (1.75 if name == "acosh" else 0.75, -0.5)[: getattr(getattr(np, name, 0), "nin", 1)]


def expected(name):
    return (OUTSIDE_NUMPY.get(name) or getattr(np, name))(*operands(name))


@pytest.mark.parametrize("name", NAMES)
def test_numbers_give_numpys_result(name):
    result = getattr(pk, name)(*operands(name))
    assert isinstance(result, float | np.bool_ | np.int64)
    assert float(result) == pytest.approx(float(expected(name)), rel=1e-14)


def test_kernels_call_every_function(space, tmp_path):
    lines = [f"    out[{k}] = pk.{name}(*{operands(name)})" for k, name in enumerate(NAMES)]
    module = load_module(tmp_path, "\n".join(["@pk.workunit", "def call(i, out):", *lines]))
    pk.parallel_for(1, module.call, out=(out := np.zeros(len(NAMES))))
    np.testing.assert_allclose(out, list(map(expected, NAMES)), rtol=1e-14)


@pytest.mark.parametrize("name", ["atan2", "real", "round", "rsqrt", "tgamma"])
def test_views_give_views(space, name):
    first, *others = operands(name)
    result = getattr(pk, name)(view := pk.full((3,), first, dtype=pk.float32), *others)
    assert (result.dtype, result.device) == (pk.float32, view.device)
    np.testing.assert_allclose(result.data, [expected(name)] * 3, rtol=1e-6)


def test_real_takes_the_real_parts(space):
    assert pk.real(pk.asarray([1 + 2j, 3j])).data.tolist() == [1, 0]


def test_the_operand_may_be_named_view(space):
    assert pk.sqrt(view=pk.asarray([4.0]), profiler_name="root").data.tolist() == [2]
    with pytest.raises(TypeError, match="sqrt takes one"):
        pk.sqrt(1, 2)


def test_an_element_gives_one_that_serves_as_a_number(space):
    root = pk.sqrt(pk.asarray([4.0])[0])
    assert isinstance(root, pk.View)
    assert pk.parallel_reduce(0, lambda i, acc: acc + 1.0, root) == 2


def test_unique_refuses_integers_that_its_floats_would_round():
    assert pk.unique(pk.asarray([2**60, 1, 1])).tolist() == [1, 2**60]
    with pytest.raises(OverflowError, match="unique_values"):
        pk.unique(pk.asarray([2**60, 2**60 + 1]))


def test_array_functions_can_be_inspected_and_wrapped():
    for function, first in (pk.add, "x1"), (pk.sum, "x"), (pk.asarray, "obj"):
        wrapper = functools.wraps(function)(lambda: None)
        assert next(iter(inspect.signature(wrapper).parameters)) == first
        assert inspect.getfullargspec(function).args[0] == first
        assert weakref.ref(function)() is function
