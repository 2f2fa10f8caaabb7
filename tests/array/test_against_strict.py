"""The compiled path gives what array-api-strict gives, on seeded random arrays."""

import inspect

import numpy as np
import pytest
from array_oracle import KINDS, LENGTHS, agree, laid_out, pick, seeded, shape_of, strict, values

pytestmark = pytest.mark.usefixtures("always_compile", "parallel_space")

EXACT = {
    "b": "logical_and logical_not logical_or logical_xor",
    "bi": "bitwise_and bitwise_invert bitwise_or bitwise_xor",
    "bifc": "equal not_equal",
    "i": "bitwise_left_shift bitwise_right_shift",
    "if": "ceil floor floor_divide greater greater_equal less less_equal maximum minimum "
    "remainder trunc",
    "ifc": "add conj isfinite isinf isnan negative positive real round subtract",
    "f": "copysign nextafter signbit",
    "c": "imag",
}
ROUNDED = {
    "ifc": "abs multiply pow sign square",
    "f": "atan2 hypot logaddexp",
    "fc": "acos acosh asin asinh atan atanh cos cosh divide exp expm1 log log10 log1p log2 "
    "reciprocal sin sinh sqrt tan tanh",
}
ELEMENTWISE = [
    (name, kind, 8 * (table is ROUNDED))
    for table in (EXACT, ROUNDED)
    for kinds, names in table.items()
    for name in names.split()
    for kind in kinds
]


def test_no_elementwise_function_is_left_out():
    module = strict.add.__module__
    theirs = {
        name
        for name, function in vars(strict).items()
        if getattr(function, "__module__", "") == module
    }
    assert theirs - {name for name, _, _ in ELEMENTWISE} == {"clip"}


@pytest.mark.parametrize(("name", "kind", "ulps"), ELEMENTWISE)
def test_elementwise_functions(name, kind, ulps):
    random = seeded(name, kind)
    dtype, arity = (
        pick(random, KINDS[kind]),
        len(inspect.signature(getattr(strict, name)).parameters),
    )
    lengths = LENGTHS[:14] if kind == "c" else LENGTHS[:-1]  # complex numbers use no lanes
    for n in *random.choice(lengths[1:12], 3), pick(random, lengths[12:]):
        arrays = [values(random, n, dtype) for _ in range(arity)]
        if kind == "i" and name.endswith(("divide", "remainder", "pow", "shift")):
            arrays[1] = values(random, n, dtype, 1, 7)
        agree(
            None,
            lambda xp, *arrays: getattr(xp, name)(*arrays),
            *arrays,
            ulps=ulps * (4 if kind == "c" else 1),
            scale=kind == "c" or name == "logaddexp",
        )


@pytest.mark.parametrize("case", range(24))
def test_broadcasting_promotion_and_strides(case):
    random = seeded("broadcast", case)
    shape = shape_of(random, random.integers(1, 6), pick(random, LENGTHS))
    family = pick(random, [KINDS["i"][:7], KINDS["i"][4:], KINDS["f"], KINDS["f"] + KINDS["c"]])

    def operand(dtype):
        own = [n if random.random() < 0.7 else 1 for n in shape][random.integers(2) :]
        return values(random, own, dtype)

    a, b, mask = operand(pick(random, family)), operand(pick(random, family)), operand("bool")
    if case % 2:
        profile = agree(random, lambda xp, a, b, mask: xp.where(mask, a, b), a, b, mask)
    else:
        profile = agree(random, lambda xp, a, b: a - b, a, b)
    assert (profile.launches, profile.copies) == (1, 0)


@pytest.mark.parametrize("case", range(12))
def test_casts(case):
    random = seeded("astype", case)
    everything = [name for names in KINDS.values() for name in names]
    source = pick(random, everything)
    target = pick(random, KINDS["c"] + KINDS["b"] if "complex" in source else everything)
    x = values(random, shape_of(random, 2, pick(random, LENGTHS)), source, 0, 100)
    agree(random, lambda xp, x: xp.astype(x, getattr(xp, target)), x)


REDUCTIONS = {
    **{"sum": "ifc", "prod": "ifc", "mean": "fc", "var": "f", "std": "f", "max": "if", "min": "if"},
    **{"argmax": "if", "argmin": "if", "all": "bf", "any": "bi", "count_nonzero": "bc"},
    **{"cumulative_sum": "ifc", "cumulative_prod": "if"},
}
# Between them, every way to share out a reduction, whole and in pieces.
CUTS = [
    *(((70001,), 0), ((3, 33001), 1), ((301, 67), 1), ((2500, 5), 1), ((67, 1100), 0)),
    *(
        ((9001, 5), 0),
        ((1030, 65), 0),
        ((5, 70, 67), 1),
        ((33, 5, 257), (0, 2)),
        ((9, 4, 33), None),
    ),
]


@pytest.mark.parametrize(("name", "case"), [(name, k) for name in REDUCTIONS for k in range(5)])
def test_reductions(name, case):
    random = seeded(name, case)
    shape, axis = CUTS[(2 * case + list(REDUCTIONS).index(name)) % len(CUTS)]
    dtype = pick(random, KINDS[pick(random, REDUCTIONS[name])])
    x, options = values(random, shape, dtype), {"keepdims": bool(case % 2)}
    if "prod" in name:
        x = x | 1 if x.dtype.kind in "iu" else (1 + x / 4000).astype(dtype)
    if name in ("all", "any"):
        x = ((random.random(shape) < 2e-4) == (name == "any")).astype(dtype)
    if name.startswith("cumulative"):
        axis, options = axis if type(axis) is int else 1, {"include_initial": bool(case % 2)}
    elif name.startswith("arg") and type(axis) is tuple:
        axis = None
    # NumPy sums float32 in float32, so its own error is what needs the room.
    agree(
        None if case < 3 else random,
        lambda xp, x: getattr(xp, name)(x, axis=axis, **options),
        x,
        ulps=0 if name in ("max", "min") else 2000,
        scale=10 * ("sum" in name) + (name == "mean"),
    )


def on_arrays(call, *dtypes, rank=3):
    return lambda random, size: (
        call,
        [values(random, shape, x) for shape in [shape_of(random, rank, size)] for x in dtypes],
    )


def taking(random, size):
    x = values(random, shape_of(random, 3, size), "float32")
    axis = int(random.integers(3))
    indexes = random.integers(-x.shape[axis], x.shape[axis], 19)
    return (lambda xp, x, k: xp.take(x, k, axis=axis)), [x, indexes]


def taking_along(random, size):
    x = values(random, shape_of(random, 3, size), "int16")
    indexes = random.integers(-x.shape[1], x.shape[1], (x.shape[0], 5, x.shape[2]), np.int32)
    return (lambda xp, x, k: xp.take_along_axis(x, k, axis=1)), [x, indexes]


def by_two_arrays(random, size):
    x = values(random, (37, 41), "complex64")
    return (lambda xp, x, i, j: x[i, j]), [
        x,
        random.integers(0, 37, (size, 1)),
        random.integers(-41, 0, 3),
    ]


def searching(random, size):
    table, side = np.sort(values(random, 100, "int32", 0, 50)), pick(random, ["left", "right"])
    return (lambda xp, a, v: xp.searchsorted(a, v, side=side)), [
        table,
        values(random, (size, 2), "int32", -5, 55),
    ]


def repeating(random, size):
    return (lambda xp, x, n: xp.repeat(x, n, axis=0)), [
        values(random, (size, 2), "uint8"),
        random.integers(0, 3, size),
    ]


def masked_assignment(xp, x, mask):
    x[mask] = 7
    return x


def in_place(xp, x, y):
    x[1:, ...] += x[:-1, ...]
    x *= y
    return x


def by_value(results):
    order = results[0].__array_namespace__().argsort(results[0])
    return [result[order] for result in results]


OTHERS = {
    "take": taking,
    "take_along_axis": taking_along,
    "two arrays of indexes": by_two_arrays,
    "searchsorted": searching,
    "repeat by counts": repeating,
    "mask": on_arrays(lambda xp, x, mask: x[mask], "float64", "bool"),
    "mask of rows": on_arrays(lambda xp, x, mask: x[mask[:, :, 0]], "int8", "bool"),
    "masked assignment": on_arrays(masked_assignment, "int32", "bool"),
    "in place": on_arrays(in_place, "int64", "int8", rank=2),
    "nonzero": on_arrays(lambda xp, x: xp.nonzero(x), "int8"),
    "clip": on_arrays(lambda xp, x, y: xp.clip(x, -1.5, xp.abs(y)), "float32", "float32"),
    "concat": on_arrays(lambda xp, x, y: xp.concat([x, y], axis=1), "int8", "int32"),
    "stack": on_arrays(lambda xp, x, y: xp.stack([x, y], axis=-1), "uint8", "uint8", rank=2),
    "roll": on_arrays(lambda xp, x: xp.roll(x, (3, -1), axis=(0, 1)), "int32", rank=2),
    "tile": on_arrays(lambda xp, x: xp.tile(x, (2, 1, 3)), "int16", rank=2),
    "repeat": on_arrays(lambda xp, x: xp.repeat(x, 3, axis=0), "bool", rank=2),
    "reshape": on_arrays(lambda xp, x: xp.reshape(x, (-1, x.shape[0])), "float32"),
    "triangles": on_arrays(lambda xp, x: (xp.tril(x, k=1), xp.triu(x, k=-2)), "float32"),
    "diff": on_arrays(lambda xp, x: xp.diff(x, n=2, prepend=x), "int32", rank=2),
    "vecdot": on_arrays(lambda xp, x, y: xp.vecdot(x, y), "int32", "int16", rank=2),
    "sort": on_arrays(lambda xp, x: (xp.sort(x), xp.argsort(x, descending=True)), "int8", rank=2),
    "unique": on_arrays(lambda xp, x: by_value(xp.unique_counts(x)), "int8", rank=2),
    "unique_all": on_arrays(lambda xp, x: xp.unique_all(x), "int8", rank=2),
    "isin": on_arrays(lambda xp, x, y: xp.isin(x, y[:3] * 2), "int8", "int8", rank=1),
    "ranges": lambda random, size: (
        lambda xp: (
            xp.arange(5, 3 * size, 3),
            xp.linspace(1, 2, 2 ** int(size).bit_length() + 1),
            xp.eye(33, 65, k=2),
        ),
        [],
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_functions(name):
    random = seeded(name)
    for size in pick(random, LENGTHS[5:12]), pick(random, LENGTHS[12:-1]):
        call, arrays = OTHERS[name](random, size)
        agree(random, call, *arrays)


KEYS = [
    *(
        "k",
        "k, 1:",
        ":, k",
        "..., k",
        "k, k",
        "k, :, k",
        "1, :, k",
        "k[:, None], k",
        "None, k, ..., -1",
    ),
    *(
        "m",
        "m[:, 0]",
        ":, m[0]",
        "m, 2",
        "m[:, 0], k[:1]",
        "True",
        "[], :",
        "[0, 0, 1]",
        "k, None, k",
    ),
]


@pytest.mark.parametrize("key", KEYS)
def test_keys_beyond_the_standard_follow_numpy(key):
    random = seeded(key)
    x, k, m = (
        values(random, (5, 5, 5), "int32", 0, 99),
        np.array([3, -1, 0, 3]),
        values(random, (5, 5), "bool"),
    )
    view, place = (
        laid_out(None, x.copy()),
        {"k": laid_out(None, k), "m": laid_out(None, m)},
    )
    ours, theirs = (
        eval(f"np.s_[{key}]", {"np": np} | names) for names in (place, {"k": k, "m": m})
    )
    np.testing.assert_array_equal(np.asarray(view[ours]), x[theirs], strict=True)
    x[theirs] = view[ours] = values(random, x[theirs].shape, "int32", 100, 999)
    np.testing.assert_array_equal(np.asarray(view), x)
