"""The functions of `math`, `cmath` and NumPy, and Python's builtins."""

import numpy as np
import pytest
from translator.oracle import COMPLEXES, FLOATS, check, grid, samples

import pkport as pk

TRIGONOMETRIC = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
INVERSES = [f"arc{name}" for name in TRIGONOMETRIC]
LOGARITHMIC = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt"]
CLASSIFYING = ["isnan", "isinf", "isfinite"]


def calls(module, names, arguments):
    names = names.split() if isinstance(names, str) else names
    return [f"{module}.{name}({arguments})" for name in names]


def pairs(dtype):
    return grid(a=samples(dtype), b=samples(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_numpy_functions_of_floats(space, tmp_path, dtype):
    unary = "negative positive absolute fabs square sign sqrt floor ceil trunc rint round signbit"
    unary += " conjugate reciprocal real imag logical_not degrees radians deg2rad rad2deg"
    binary = "add subtract multiply divide floor_divide remainder fmod copysign nextafter heaviside"
    binary += " equal not_equal less less_equal greater greater_equal isclose"
    binary += " logical_and logical_or logical_xor"
    expressions = calls("np", unary.split() + CLASSIFYING, "a") + calls("np", binary, "a, b")
    # NumPy's own choice between zeros of two signs depends on the processor.
    expressions += [f"{call} + 0" for call in calls("np", "minimum maximum fmin fmax", "a, b")]
    expressions += ["np.modf(a)[0]", "np.modf(a)[1]", "np.divmod(a, b)[0]", "np.divmod(a, b)[1]"]
    expressions += ["np.ldexp(a, 3)", "np.clip(a, -1, 2)", "np.clip(a, None, 2)", "np.around(a, 1)"]
    check(tmp_path, expressions, pairs(dtype), ulps=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_transcendental_numpy_functions(space, tmp_path, dtype):
    expressions = calls("np", [*TRIGONOMETRIC, *INVERSES, *LOGARITHMIC, "angle"], "a")
    expressions += calls("np", "hypot arctan2 power float_power logaddexp logaddexp2", "a, b")
    check(tmp_path, [*expressions, "np.sinc(a / 64)"], pairs(dtype), ulps=4)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_numpy_functions_of_integers(space, tmp_path, dtype):
    unary = "negative absolute square sign floor ceil trunc round invert bitwise_count conjugate"
    binary = "add multiply divide minimum maximum fmin fmax gcd lcm left_shift right_shift less"
    binary += " bitwise_and bitwise_or bitwise_xor logical_xor isclose"
    expressions = calls("np", unary.split() + CLASSIFYING, "a") + calls("np", binary, "a, b")
    expressions += calls("np", "floor_divide remainder fmod", "a, b | 1")
    expressions += [
        "np.power(a, b & 3)",
        "np.clip(a, 1, 5)",
        "np.clip(a, min=-200, max=300)",
        "np.True_ & a",
        "np.round(a // 2, -1) * 0",
    ]
    if dtype != "int8":
        expressions += [*calls("np", "sqrt fabs rint", "a"), "np.heaviside(a, b)"]
    check(tmp_path, expressions, pairs(dtype))


def test_numpy_functions_of_python_numbers_give_numpy_scalars(space, tmp_path):
    expressions = calls("np", "sqrt abs floor sign square isnan round angle sinc", "a")
    expressions += calls("np", "sqrt abs negative round degrees", "n")
    expressions += calls("np", "add maximum less hypot heaviside isclose", "a, n")
    expressions += ["np.clip(a, 0, 1)", "np.add(n, 1)", "np.lcm(n, 6)", "np.add(a > 0, a > 1)"]
    expressions += ["np.ldexp(a, n)", "np.multiply(2, 3)"]
    check(tmp_path, expressions, grid(a=[0.0, 0.25, 2.5], n=[0, 4]), python="an", ulps=4)


def test_where_picks_in_the_common_type(space, tmp_path):
    expressions = ["np.where(a > 0, a, b)", "np.where(b, a, 0.1)", "np.where(a, 1, 2)"]
    columns = grid(a=samples("float32"), b=samples("int8"))
    check(tmp_path, {text: f"{text}[()]" for text in expressions}, columns)


def complex_ulps(space):
    """A complex function multiplies two real ones, and OpenCL allows each of those 4 ULP."""
    return 8 if space is pk.OpenCL else 4


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_numpy_functions_of_complex_numbers(space, tmp_path, dtype):
    names = "exp log sqrt abs angle conj real imag square sign negative".split()
    expressions = calls("np", names + TRIGONOMETRIC + INVERSES + CLASSIFYING, "a")
    expressions += ["np.reciprocal(a + 2j)", "np.isclose(a, b)"]
    check(tmp_path, expressions, pairs(dtype), ulps=complex_ulps(space))


def test_math_gives_pythons_values(space, tmp_path):
    names = [*TRIGONOMETRIC, *LOGARITHMIC, *CLASSIFYING, "asin", "acos", "atan", "asinh", "atanh"]
    expressions = calls("math", names, "a") + calls("math", "acosh gamma lgamma", "a + 3")
    expressions += calls("math", "erf erfc fabs floor ceil trunc degrees radians", "b")
    expressions += calls("math", "atan2 copysign hypot pow isclose", "a, b")
    expressions += calls("math", "fmod remainder", "b, a")
    expressions += [f"math.{name}(b)[{k}]" for name in ("modf", "frexp") for k in (0, 1)]
    expressions += ["math.log(a, 3)", "math.hypot(a, b, 2)", "math.hypot(b)", "math.ldexp(b, i)"]
    expressions += ["math.dist((a, b), (1, 2))", "math.prod((a, b, 2))", "math.nextafter(a, b)"]
    expressions += ["math.isclose(a, b, abs_tol=1.0)", "math.sqrt(i)", "math.floor(i)"]
    columns = grid(a=[1e-5, 0.1, 0.5, 0.75, 0.99], b=[-7.5, -1, -0.0, 0.5, 2.5, 12.25])
    check(tmp_path, expressions, columns, python="ab", ulps=4)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_math_follows_ieee_at_special_values(space, tmp_path, dtype):
    names = [*TRIGONOMETRIC, *INVERSES, *LOGARITHMIC, *CLASSIFYING, "fabs", "degrees"]
    expressions = {f"math.{name.replace('arc', 'a')}(a)": f"np.{name}(a)" for name in names}
    for name, ufunc in ("atan2", "arctan2"), ("pow", "power"), ("hypot", "hypot"), ("fmod", "fmod"):
        expressions[f"math.{name}(a, b)"] = f"np.{ufunc}(a, b)"
    for name in "modf", "frexp":
        expressions |= {f"math.{name}(a)[{k}]": f"np.{name}(a)[{k}]" for k in (0, 1)}
    expressions["math.erf(a)"] = "a.dtype.type(math.erf(a))"
    expressions["math.isclose(a, b)"] = "math.isclose(a, b)"
    expressions["math.dist((a,), (b,))"] = "abs(a - b)"
    expressions["math.gamma(a * 0)"] = "1 / (a * 0)"
    check(tmp_path, expressions, pairs(dtype), ulps=4)


def test_integer_math_gives_pythons_values(space, tmp_path):
    expressions = calls("math", "gcd lcm comb perm", "n, k") + calls("math", "isqrt factorial", "n")
    expressions += ["math.gcd()", "math.gcd(-n, k, 6)", "math.lcm(-n, k, 4)", "math.perm(n)"]
    expressions += ["math.comb(66, n + 13)", "math.isqrt(2**63 - 1 - n)", "pow(n, k, 7)"]
    expressions += ["pow(-n, k, -7)", "pow(n, 2**62 + k, 2**63 - 25)", "math.isqrt(n * n * 10**16)"]
    check(tmp_path, expressions, grid(n=[0, 1, 6, 15, 20], k=[0, 1, 4, 9]), python="nk")


def test_cmath_gives_pythons_values(space, tmp_path):
    names = TRIGONOMETRIC + [name.replace("arc", "a") for name in INVERSES] + CLASSIFYING
    expressions = calls("cmath", [*names, "exp", "log", "log10", "sqrt", "phase"], "z")
    expressions += ["cmath.polar(z)[0]", "cmath.polar(z)[1]", "cmath.rect(2, z.real)", "z ** 2"]
    expressions += [
        "cmath.sqrt(-4)",
        "cmath.rect(math.inf, 0)",
        "cmath.log(z, 2)",
        "cmath.isclose(z, 0.5 - 0.25j)",
        "abs(z)",
    ]
    columns = grid(z=[0.5 - 0.25j, -3 + 4j, 1.5 + 2j])
    check(tmp_path, expressions, columns, python="z", ulps=complex_ulps(space))


def test_builtins_give_pythons_values(space, tmp_path):
    expressions = [
        "int(a)",
        "float(n)",
        "bool(a)",
        "complex(a, n)",
        "complex(a)",
        "abs(a)",
        "int()",
    ]
    expressions += ["round(a)", "round(a, 2)", "round(a, -1)", "round(n)", "round(n, -1)"]
    expressions += ["divmod(a, 2)[0]", "divmod(n, -4)[1]", "pow(n, 2)", "float('-inf')", "n.real"]
    expressions += ["min(a, n, 1.0) + 0.0", "max((n, 2, -n))", "sum((n, n), 5)"]
    expressions += ["any((a, n))", "all((a, n))", "len((a, n))", "len(range(n, 40, 3))", "a.imag"]
    expressions += ["n in (15, 25)", "n not in (0,)", "(a, n) == (0.5, 15)", "a is None"]
    columns = grid(a=[-2.5, -0.001, 0.0, 0.5, 1.5, 2.675, 1234.5678], n=[-35, 0, 15, 25])
    check(tmp_path, expressions, columns, python="an")
    # From 3.12 on, Python compensates a sum of its own floats, but not one of NumPy's.
    check(tmp_path, ["sum((a, n, 1))"], columns, python="n")


def test_builtins_take_numpy_scalars(space, tmp_path):
    expressions = ["int(a)", "int(n)", "float(a)", "round(a)", "round(a, 1)", "round(n, -1)"]
    expressions += ["divmod(n, 4)[0]", "sum((n, n))", "math.floor(a)", "a.item()", "n.item() * 99"]
    expressions += [
        "a.astype(np.int16)",
        "np.float32(n)",
        "np.int8(a)",
        "np.uint8(n)",
        "pk.int32(a)",
    ]
    expressions += ["np.bool_(a)", "pk.complex64(a, 2)", "pk.double(a)", "a.dtype.type(3)"]
    check(tmp_path, expressions, grid(a=np.float32([-2.5, 0.26, 99.5]), n=np.int8([-35, 0, 115])))


def test_math_functions_need_no_import(space, tmp_path):
    expressions = {
        "exp(a) + tgamma(a)": "math.exp(a) + math.gamma(a)",
        "fmax(a, 1) + fmin(a, 1)": "a + 1",
        "rsqrt(a)": "a ** -0.5",
        "floor(a) + ceil(a)": "math.floor(a) + math.ceil(a)",
        "isnan(nan(''))": "True",
        "double(i) / 2": "i / 2",
    }
    check(tmp_path, expressions, grid(a=[0.5, 2.25]), ulps=4)
