"""Arithmetic, comparisons and bit operations."""

import numpy as np
import pytest
from translator.oracle import COMPLEXES, DTYPES, FLOATS, INTEGERS, check, grid, samples, workunit

import pkport as pk

COMPARISONS = [f"a {op} b" for op in ("==", "!=", "<", "<=", ">", ">=")]
BITWISE = ["a & b", "a | b", "a ^ b", "~a"]
TRUTH = ["not a", "a and b", "a or b", "a if b else b"]
ARITHMETIC = ["a + b", "a - b", "a * b", "a / b", "-a", "+a"]


def pairs(dtype):
    return grid(a=samples(dtype), b=samples(dtype))


def test_numpy_bools_follow_numpy(space, tmp_path):
    others = ["a + b", "a * b", "a / b", "a + 1", "a * 2.5", "abs(a)", "a << b", "a ** b"]
    check(tmp_path, [*COMPARISONS, *BITWISE, *TRUTH, *others, "a + True"], pairs(bool))


def test_python_bools_follow_python(space, tmp_path):
    others = ["a + b", "a - b", "-a", "+a", "abs(a)", "a << b", "a ** b", "True + True", "a & 3"]
    expressions = [*COMPARISONS, *BITWISE[:3], *TRUTH, *others, "(i > 2) + (i > 5)"]
    check(
        tmp_path, {text: text for text in expressions} | {"~a": "-1 - a"}, pairs(bool), python="ab"
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_follow_numpy(space, tmp_path, dtype):
    others = ["a << b", "a >> b", "abs(a)", "a // (b | 1)", "a % (b | 1)", "a ** (b & 7)"]
    literals = ["a + 1", "a // 4", "a % 8", "a // 3", "a % 3", "a << 3", "a >> 2", "a << 100"]
    powers = ["a ** 0", "a ** 2", "a ** 3", "a ** 4", "a * 0.5", "a < -1000", "a < 2**70"]
    expressions = [*ARITHMETIC, *COMPARISONS, *BITWISE, *TRUTH, *others, *literals, *powers]
    check(tmp_path, [*expressions, "min(a, b)", "max(a, b)"], pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_give_numpys_bits(space, tmp_path, dtype):
    others = ["a // b", "a % b", "abs(a)", "a * b + a", "min(a, b)", "max(a, b)", "a == 0.1"]
    literals = ["a * 0.1", "1 / a", "a + 0.0", "a + -0.0", "a * 0.0", "a * -0.0", "0 - a", "a / 3"]
    check(tmp_path, [*ARITHMETIC, *COMPARISONS, *TRUTH, *others, *literals], pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_powers_follow_numpy(space, tmp_path, dtype):
    powers = [f"a ** {exponent}" for exponent in ("b", 0, 1, 2, 3, 4, -1, -2, 0.5, 1.5)]
    check(tmp_path, [*powers, "2 ** a"], pairs(dtype), ulps=4)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_complex_numbers_follow_numpy(space, tmp_path, dtype):
    others = [
        "abs(a)",
        "a.real",
        "a.imag",
        "a.conjugate()",
        "a * 2j",
        "a + 1.5",
        "a ** 2",
        "a ** b",
    ]
    check(tmp_path, [*ARITHMETIC, *COMPARISONS[:2], *TRUTH, *others], pairs(dtype), ulps=4)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_mixed_dtypes_promote_as_in_numpy(space, tmp_path, dtype):
    columns = {f"x_{each}": np.resize(samples(each)[::-1], 43) for each in DTYPES}
    expressions = [f"a {op} {name}" for name in columns for op in ("+", "==")]
    if dtype.kind != "c":
        expressions += [f"a < {name}" for name in columns if "complex" not in name]
    check(tmp_path, expressions, {"a": np.resize(samples(dtype), 43), **columns})


def test_signed_and_unsigned_compare_exactly(space, tmp_path):
    unsigned = np.array([0, 1, 2**63 - 1, 2**63, 2**64 - 1], np.uint64)
    columns = grid(a=[-(2**63), -1, 0, 2**63 - 2, 2**63 - 1], b=unsigned)
    check(tmp_path, [*COMPARISONS, "b > a", "b > -1", "b == 2**64 - 1", "a - b"], columns)


def test_python_ints_compare_exactly_with_python_floats(space, tmp_path):
    columns = grid(a=[2**53 + 1, 2**63 - 1, -(2**63), 3], b=[2.0**53, 2.0**63, -(2.0**63), np.nan])
    check(tmp_path, [*COMPARISONS, "b < a"], columns, python="ab")


def test_python_ints_divide_exactly_and_round_once(space, tmp_path):
    large = np.random.default_rng(0).integers(-(2**63), 2**63, 12) >> np.arange(12)
    values = [*large.tolist(), -(2**63), 2**63 - 1, 2**53 + 1, 3, -1]
    check(tmp_path, ["a / b", "a / 3"], grid(a=[0, *values], b=values), python="ab")


def test_python_numbers_follow_python(space, tmp_path):
    expressions = ["a // b", "a % b", "a / b", "a ** 3", "a << 40", "a >> 70", "a // x", "x % b"]
    expressions += ["divmod(a, b)[1]", "x ** b", "a * 1j / (b + 2j)", "a < x <= b", "a or b"]
    columns = grid(a=[-7, 0, 7, 100], b=[-2, 2, 3], x=[-1.5, 0.25])
    check(tmp_path, expressions, columns, python="abx", ulps=1)


def test_literals_are_exact(space, tmp_path):
    expressions = [
        "-7 // 2",
        "-7 % 3",
        "7 / 2",
        "2 ** 40",
        "round(2.5)",
        "1 << 40",
        "0.1",
        "1e-320",
    ]
    expressions += ["2**63 - 1", "-2**63", "2**64 - 1", "-0.0", "1e999", "-math.inf", "math.nan"]
    expressions += ["math.pi", "np.e", "1.5 - 2j", "2**100 // 2**90", "2.0 ** -1", "10**30 * 1.0"]
    check(tmp_path, expressions, grid(a=[0]))


def test_python_ints_wrap_at_64_bits(space, tmp_path):
    expressions = [
        "a + b",
        "a - b",
        "a * b",
        "-a",
        "abs(a)",
        "a // b",
        "a % b",
        "a << 63",
        "a ** 5",
        "math.prod((a, b))",
    ]
    wrapped = {text: f"np.int64((({text}) + 2**63) % 2**64 - 2**63)" for text in expressions}
    check(tmp_path, wrapped, grid(a=samples("int64"), b=[-1, 3, 2**63 - 1]), python="ab")


def test_an_index_widens_signed_integers_and_is_weak_beside_others(space, tmp_path):
    expressions = {
        "narrow * i": "np.int64(narrow) * i",
        "n * narrow": "np.int64(narrow) * n",
        "narrow * 2": "narrow * 2",
        "np.multiply(narrow, 2)": "np.multiply(narrow, 2)",
        "np.maximum(narrow, i) + 1": "2**31",
        "max(narrow, i) + 1": "2**31",
        "max(narrow, 0) + 1": "max(narrow, 0) + 1",
        "sum((narrow, n))": "2**31 + 2",
        "pk.fma(single, 3, 0.1).dtype == np.float32": "True",
        "pow(narrow, n)": "np.int64(narrow) ** n",
        "byte + i": "byte + i",
        "single * i": "single * i",
        "math.sqrt(single).dtype == np.float32": "True",
        "math.exp(single).dtype == np.float32": "True",
    }
    columns = grid(
        narrow=np.int32([2**31 - 1]), byte=np.uint8([250]), single=np.float32([0.1]), n=[3]
    )
    check(tmp_path, expressions, columns, python="n")


def test_float_faults_follow_ieee(space, tmp_path):
    expressions = {
        "1 / a": "math.inf",
        "-1.0 / a": "-math.inf",
        "a / a": "math.nan",
        "1 / (i - i)": "math.inf",
        "1 / 0": "math.inf",
        "1.0 // a": "math.inf",
        "1.0 % a": "math.nan",
        "(a - 8) ** 0.5": "math.nan",
        "a ** -1": "math.inf",
        "(a + 10) ** 400": "math.inf",
        "math.sqrt(a - 1)": "math.nan",
        "math.log(a)": "-math.inf",
        "math.exp(a + 1000)": "math.inf",
        "math.ldexp(a + 1, 5000)": "math.inf",
    }
    check(tmp_path, expressions, grid(a=[0.0]), python="a")


def test_a_multiply_and_an_add_fuse_only_on_request(space, tmp_path):
    expressions = {"a * 10 - 1": "0.0", "pk.fma(a, 10.0, -1.0)": "2.0 ** -54"}
    check(tmp_path, expressions, grid(a=[0.1]))


def test_contract_fuses_a_multiply_and_an_add(compiled_space):
    @pk.workunit(contract=True)
    def residual(i, x):
        x[i] = x[i] * 10 - 1

    x = np.full(43, 0.1)
    pk.parallel_for(43, residual, x=x)
    assert set(x) == {2.0**-54}


@pytest.mark.parametrize("dtype", DTYPES[:-2], ids=str)
def test_a_store_converts_as_astype_does(space, tmp_path, dtype):
    x = np.resize(samples(dtype) if dtype.kind != "f" else dtype.type([0, 0.9, 1.5, 100.7]), 43)
    outputs = {f"to_{each}": np.zeros(43, each) for each in DTYPES}
    body = "\n".join(f"{name}[i] = x[i]" for name in outputs)
    pk.parallel_for(43, workunit(tmp_path, ", ".join(["i, x", *outputs]), body), x=x, **outputs)
    for out in outputs.values():
        np.testing.assert_array_equal(out, x.astype(out.dtype))


def test_python_ints_wrap_when_stored(space):
    @pk.workunit
    def store(i, out):
        out[i, 0] = -1
        out[i, 1] = i - 2

    out = np.zeros((1, 2), np.uint32)
    pk.parallel_for(1, store, out=out)
    assert out.tolist() == [[2**32 - 1, 2**32 - 2]]


def test_the_least_int64_is_a_float_that_int_takes(space):
    @pk.workunit
    def whole(i, y, x):
        y[i] = int(x[i])

    y = np.zeros(2, np.int64)
    pk.parallel_for(2, whole, y=y, x=np.array([-(2.0**63), 2.0**63 - 1024]))
    assert y.tolist() == [-(2**63), 2**63 - 1024]
