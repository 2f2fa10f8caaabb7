"""Exceptions that a running kernel raises."""

import numpy as np
import pytest
from translator.oracle import workunit

import pkport as pk

FAULTS = {
    "1 // zero": ZeroDivisionError,
    "1 % zero": ZeroDivisionError,
    "1 // 0": ZeroDivisionError,
    "np.int8(1) // np.int8(zero)": ZeroDivisionError,
    "divmod(1, zero)[0]": ZeroDivisionError,
    "np.remainder(1, zero)": ZeroDivisionError,
    "np.fmod(1, zero)": ZeroDivisionError,
    "np.divmod(1, zero)[0]": ZeroDivisionError,
    "int(math.nan * zero)": ValueError,
    "int(math.inf + zero)": OverflowError,
    "int(1e30)": OverflowError,
    "float(10**400)": OverflowError,
    "round(math.nan + zero)": ValueError,
    "math.floor(-math.inf + zero)": OverflowError,
    "np.int32(math.nan + zero)": ValueError,
    "2 ** (zero - 1)": ValueError,
    "np.int32(2) ** -1": ValueError,
    "1 << (zero - 1)": ValueError,
    "len(range(0, 5, zero))": ValueError,
    "np.uint8(1) + (zero + 256)": OverflowError,
    "np.uint8(1) + -1": OverflowError,
    "np.int8(200)": OverflowError,
    "np.uint32(zero - 1)": OverflowError,
    "math.isqrt(zero - 1)": ValueError,
    "math.factorial(zero - 1)": ValueError,
    "math.comb(200, 100 + zero)": OverflowError,
    "math.isclose(1, 2, rel_tol=zero - 1)": ValueError,
    "pow(2, 3, zero)": ValueError,
    "(1, 2)[zero + 2]": IndexError,
    "(1, 2)[-3]": IndexError,
    "out[zero - 44]": IndexError,
    "out.extent(zero + 1)": IndexError,
    "out.shape[1]": IndexError,
    "min(())": ValueError,
}


@pytest.mark.parametrize("batch", range(4))
def test_each_fault_raises_its_exception(space, tmp_path, batch):
    faults = dict(list(FAULTS.items())[batch::4])
    branches = [f"if which == {k} and i == 20:\n    out[i] = {x}" for k, x in enumerate(faults)]
    kernel = workunit(tmp_path, "i, out, which, zero", "\n".join(branches))
    raised = {}
    for which, text in enumerate(faults):
        try:
            pk.parallel_for(43, kernel, out=np.zeros(43), which=which, zero=0)
        except Exception as error:
            raised[text] = type(error)
    assert raised == faults


def test_a_fault_names_the_users_line_and_pkport_works_afterwards(space):
    @pk.workunit
    def shift(i, y, x):
        y[i] = x[i + 1]

    y = np.zeros(40)
    with pytest.raises(IndexError) as caught:
        pk.parallel_for(40, shift, y=y, x=np.ones(40))
    assert str(caught.value).splitlines() == [
        "index 40 is out of bounds for axis 0 of 'x' with size 40",
        f'  File "{__file__}", line {shift.__code__.co_firstlineno + 2}, in shift',
        "    y[i] = x[i + 1]",
    ]
    pk.parallel_for(40, shift, y=y, x=np.ones(41))
    assert y.all()


def test_code_that_no_item_reaches_cannot_fault(space):
    @pk.workunit
    def guarded(i, out, x, n):
        if i < n and x[i] > 0:
            out[i] = 100 // x[i]
        elif i > 1000:
            out[i] = 1 // 0
        else:
            out[i] = -1 if i >= n or x[i] == 0 else int(1e30)

    out = np.zeros(43, int)
    pk.parallel_for(43, guarded, out=out, x=np.arange(20), n=20)
    assert out.tolist() == [-1, *(100 // k for k in range(1, 20)), *[-1] * 23]


class Diverged(Exception):
    pass


def test_raise_in_a_helper_stops_the_item_and_keeps_its_arguments(space):
    @pk.function
    def require(i):
        if i == 17:
            raise Diverged(f"item {i} at {i / 2:.2f}", i)

    @pk.workunit
    def step(i, out):
        require(i)
        out[i] = 1

    out = np.zeros(43)
    with pytest.raises(Diverged) as caught:
        pk.parallel_for(43, step, out=out)
    assert caught.value.args == ("item 17 at 8.50", 17)
    assert out[17] == 0


def test_raise_takes_a_bare_class(space):
    @pk.workunit
    def step(i, out):
        raise NotImplementedError

    with pytest.raises(NotImplementedError) as caught:
        pk.parallel_for(1, step, out=np.zeros(1))
        pk.fence()
    assert caught.value.args == ()


def test_assert_raises_only_where_it_fails(space):
    @pk.workunit
    def positive(i, x):
        assert x[i] > 0, f"x[{i}] is {x[i]}"
        x[i] += 1

    x = np.ones(43)
    pk.parallel_for(43, positive, x=x)
    x[30] = -1.5
    with pytest.raises(AssertionError) as caught:
        pk.parallel_for(43, positive, x=x)
    assert caught.value.args == ("x[30] is -1.5",)


@pytest.mark.parametrize(
    "body",
    ["if i < 5:\n    y = 1\nout[i] = y", "for y in range(5 - i):\n    pass\nout[i] = y"],
    ids=["branch", "loop"],
)
def test_reading_an_unassigned_local_is_an_error(space, tmp_path, body):
    kernel = workunit(tmp_path, "i, out", body)
    pk.parallel_for(5, kernel, out=np.zeros(43))
    with pytest.raises(UnboundLocalError, match="'y'"):
        pk.parallel_for(43, kernel, out=np.zeros(43))


@pytest.mark.parametrize(
    "body", ["a, b = 1, 2, 3", "a, b = out", "for a, b in zip(out, (1, 2), strict=True): pass"]
)
def test_unequal_lengths_are_a_value_error(space, tmp_path, body):
    with pytest.raises(ValueError, match=r"unpack|zip"):
        pk.parallel_for(1, workunit(tmp_path, "i, out", body), out=np.zeros(3))
        pk.fence()
