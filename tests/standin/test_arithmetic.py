"""The interpreter's arithmetic, against NumPy and Python."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from standin import harness

pytestmark = pytest.mark.simulated
gpu = harness.gpu

INTEGERS = {
    "signed char": np.int8,
    "unsigned char": np.uint8,
    "short": np.int16,
    "unsigned short": np.uint16,
    "int": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
}
FLOATS = {"float": np.float32, "double": np.float64}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate(gpu, ctype, expressions, x, y, result=None):
    """Map each expression in `x` and `y` to its values."""
    result = result or ctype
    body = "".join(f"out[{row} * {len(x)}] = {text};\n" for row, text in enumerate(expressions))
    source = f"""KERNEL(k) {{
        {ctype} x = ARG({ctype}, 1)[I], y = ARG({ctype}, 2)[I], t, u;
        int n;
        {result}* out = ARG({result}, 0) + I;
        {body} }}"""
    out = np.zeros((len(expressions), len(x)), (INTEGERS | FLOATS)[result])
    return dict(zip(expressions, gpu.run(source, out, x, y, grid=len(x)), strict=True))


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T.copy()


def scalar(function):
    def safe(*values):
        try:
            return function(*values)
        except (ValueError, OverflowError):
            return math.nan

    return np.vectorize(safe, otypes=[float])


@pytest.mark.parametrize("ctype", FLOATS)
def test_the_math_library_matches_numpy(gpu, ctype):
    dtype = FLOATS[ctype]
    random = np.random.default_rng(0)
    limits = np.finfo(dtype)
    edges = [0, -0.0, 1, -1, 0.5, 2.5, -3, np.inf, -np.inf, np.nan, limits.tiny / 8]
    edges += [limits.max / 2]
    spread = random.normal(size=(2, 200)) * 10 ** random.uniform(-30, 30, (2, 200))
    parts = [pairs(edges, dtype), random.normal(size=(2, 300)) * 3, spread]
    x, y = np.concatenate(parts, axis=1).astype(dtype)
    a, b = x.astype(float), y.astype(float)
    same = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh cbrt sqrt"
    same += " asin acos atan asinh acosh atanh rint floor ceil trunc fabs"
    expected = {f"{name}(x)": getattr(np, name)(a) for name in same.split()}
    for name in ["pow", "hypot", "fmod", "atan2", "copysign", "fmin", "fmax"]:
        expected[f"{name}(x, y)"] = getattr(np, name)(a, b)
    expected |= {
        "erf(x)": scalar(math.erf)(a),
        "erfc(x)": scalar(math.erfc)(a),
        "remainder(x, y)": scalar(math.remainder)(a, b),
        "rsqrt(x)": 1 / np.sqrt(a),
        "ldexp(x, -130)": np.ldexp(a, -130),
        "frexp(x, &n)": np.frexp(a)[0],
        "(sincos(x, &t, &u), u)": np.cos(a),
        "fma(x, y, x)": (a.astype(np.longdouble) * b + a).astype(float),
        "x / y": a / b,
    }
    exact = {"nextafter(x, y)": np.nextafter(x, y), "x < y": x < y, "!(x >= y)": ~(x >= y)}
    exact |= {"isnan(x)": np.isnan(x), "isinf(x)": np.isinf(x), "x != y": x != y}
    # The math module raises at poles and on overflow, so those go unchecked.
    partial = {"tgamma(x)": scalar(math.gamma)(a), "lgamma(x)": scalar(math.lgamma)(a)}
    got = evaluate(gpu, ctype, [*expected, *exact, *partial], x, y)
    for text, values in expected.items():
        tolerance = {"rtol": 6 * limits.eps, "atol": 4 * limits.smallest_subnormal}
        np.testing.assert_allclose(got[text], values.astype(dtype), **tolerance, err_msg=text)
    for text, values in exact.items():
        np.testing.assert_array_equal(got[text], values, err_msg=text)
    for text, values in partial.items():
        known = ~np.isnan(values)
        tolerance = {"rtol": 20 * limits.eps, "atol": 20 * limits.eps, "err_msg": text}
        np.testing.assert_allclose(got[text][known], values[known].astype(dtype), **tolerance)


@pytest.mark.parametrize("ctype", INTEGERS)
def test_integers_of_every_width_wrap_divide_and_convert(gpu, ctype):
    dtype = INTEGERS[ctype]
    low, high, bits = (getattr(np.iinfo(dtype), name) for name in ("min", "max", "bits"))
    x, y = pairs([1, 2, 7, 100, high, high // 3, low + 1, low // 5 + 3, -1 if low else 9], dtype)
    a, b = x.astype(object), y.astype(object)
    quotient = abs(a) // abs(b) * np.sign(a) * np.sign(b)
    expected = {text: eval(text, {"x": a, "y": b}) for text in ["x + y", "x - y", "x ^ ~y", "-x"]}
    expected |= {
        "(u64)x * y": a * b,
        "x / y": quotient,
        "x % y": a - quotient * b,
        "x / 7": abs(a) // 7 * np.sign(a),
        "x >> (y & 7)": a >> (b & 7),
        "x << (y & 7)": a << (b & 7),
        "x < y ? x : y": np.minimum(a, b),
        "x > 2 && y <= 7": (a > 2) & (b <= 7),
        f"((__int128)x * y + x) >> {bits}": (a * b + a) >> bits,
        "((__int128)x << 40) / y": (abs(a) << 40) // abs(b) * np.sign(a) * np.sign(b),
        "__popcll(x)": [(value % 2**64).bit_count() for value in a],
        "__clzll(x)": [64 - (value % 2**64).bit_length() for value in a],
        "__brevll(x) >> 56": [int(f"{value % 256:08b}"[::-1], 2) for value in a],
        "(double)x / 2": [int(float(value) / 2) for value in a],
        "(float)x / 2": [int(np.float32(value) / 2) for value in x],
    }
    for text, values in evaluate(gpu, ctype, expected, x, y).items():
        wrapped = [(int(value) - low) % 2**bits + low for value in expected[text]]
        assert values.tolist() == wrapped, text


@pytest.mark.parametrize("ctype", FLOATS)
def test_directed_rounding_brackets_the_exact_result(gpu, ctype):
    x, y = pairs([1 / 3, -0.7, 1e10, 3], FLOATS[ctype])
    operations = {"add": Fraction.__add__, "mul": Fraction.__mul__, "div": Fraction.__truediv__}
    for name, operation in operations.items():
        texts = [f"__{ctype[0]}{name}_{mode}(x, y)" for mode in ("rd", "ru", "rz")]
        for a, b, down, up, zero in zip(
            x, y, *evaluate(gpu, ctype, texts, x, y).values(), strict=True
        ):
            exact = operation(Fraction(float(a)), Fraction(float(b)))
            assert float(down) <= exact <= float(up) <= np.nextafter(down, np.inf)
            assert zero == min(down, up, key=abs)


# An instruction with constant operands, and the bits that PTX defines as its result.
INSTRUCTIONS = [
    ("bfe.s32 %0, 0xf00, 8, 4", -1),
    ("bfe.u32 %0, 0xf0000000, 30, 8", 3),
    ("bfi.b32 %0, 0xab, 0x11111111, 8, 4", 0x11111B11),
    ("prmt.b32 %0, 0x33221180, 0x77665544, 0x8741", 0xFF774411),
    ("shf.l.wrap.b32 %0, 0x80000000, 1, 33", 3),
    ("shf.r.clamp.b32 %0, 5, 6, 40", 6),
    ("shl.b32 %0, 1, 32", 0),
    ("shr.s32 %0, -8, 99", -1),
    ("lop3.b32 %0, 0xf0, 0xcc, 0xaa, 0x96", 0x96),
    ("bmsk.clamp.b32 %0, 4, 8", 0xFF0),
    ("bfind.s32 %0, -9", 3),
    ("bfind.shiftamt.u32 %0, 1", 31),
    ("szext.wrap.s32 %0, 0x80, 8", -128),
    ("mul.hi.s32 %0, -2, 3", -1),
    ("mul24.lo.s32 %0, 0xffffff, 3", -3),
    ("mad.hi.u32 %0, -1, -1, 1", -1),
    ("sad.s32 %0, -3, 4, 1", 8),
    ("add.sat.s32 %0, 0x7fffffff, 1", 0x7FFFFFFF),
    ("sub.cc.u32 %0, 0, 1; subc.u32 %0, 5, 1", 3),
    ("add.cc.u32 %0, -1, 1; addc.u32 %0, 5, 1", 7),
    ("div.s32 %0, 0x80000000, -1", 0x80000000),
    ("set.lt.u32.s32 %0, -1, 0", -1),
    ("set.gtu.f32.f32 %0, 0f7FC00000, 0f00000000", 0x3F800000),
    ("{.reg .pred p,q; setp.lo.u32 p|q,2,1; setp.eq.and.s32 p,1,1,!q; selp.u32 %0,7,8,p;}", 8),
    ("slct.u32.s32 %0, 1, 2, -1", 2),
    ("{.reg .pred p; testp.subnormal.f32 p, 0f00000001; selp.u32 %0, 1, 0, p;}", 1),
    ("cvt.sat.u8.s32 %0, 300", 255),
    ("cvt.rzi.s32.f32 %0, 0f7F800000", 0x7FFFFFFF),
    ("cvt.rzi.u32.f32 %0, 0fBF800000", 0),
    ("cvt.rzi.s32.f32 %0, 0f7FC00000", 0),
    ("cvt.rni.s32.f32 %0, 0f40200000", 2),
    ("cvt.rmi.s32.f32 %0, 0fBF000000", -1),
    ("cvt.rp.f32.s32 %0, 0x1000001", 0x4B800001),
    ("cvt.rz.f32.f64 %0, 0d7FE0000000000000", 0x7F7FFFFF),
    ("min.f32 %0, 0f7FC00000, 0f3F800000", 0x3F800000),
    ("min.f32 %0, 0f00000000, 0f80000000", 0x80000000),
    ("max.NaN.f32 %0, 0f7FC00000, 0f3F800000", 0x7FFFFFFF),
    ("add.ftz.f32 %0, 0f00000001, 0f00000001", 0),
    ("add.sat.f32 %0, 0f3F800000, 0f3F800000", 0x3F800000),
    ("ex2.approx.ftz.f32 %0, 0f3F800000", 0x40000000),
    ("cos.approx.f32 %0, 0f00000000", 0x3F800000),
    ("tanh.approx.f32 %0, 0f7F800000", 0x3F800000),
    ("{t: .branchtargets a, b; mov.u32 %0, 1; brx.idx %0, t; a: mov.u32 %0, 5; b:}", 1),
]


def test_single_instructions_give_their_defined_bits(gpu):
    body = "".join(
        f'asm volatile("{text}{"" if text[0] == "{" else ";"}" : "=r"(ARG(u32, 0)[{row}]));\n'
        for row, (text, _) in enumerate(INSTRUCTIONS)
    )
    out = gpu.run(f"KERNEL(k) {{ {body} }}", np.zeros(len(INSTRUCTIONS), np.uint32))
    got = {text: int(value) for (text, _), value in zip(INSTRUCTIONS, out, strict=True)}
    assert got == {text: value % 2**32 for text, value in INSTRUCTIONS}
