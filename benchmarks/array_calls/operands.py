"""Makes an operand from its name, such as `f32_tall_2`: a kind, a form and a number for twins."""

import math
import zlib

import numpy as np

_DTYPES = {f"{dtype.kind}{8 * dtype.itemsize}": dtype for dtype in map(np.dtype, "bhiqBHIQefdFD")}
_KINDS = (*_DTYPES, "mask", "true", "false", "permutation", "index", "counts")
_RANGES = {"signed": (-2, 2), "unit": (-1, 1), "big": (1, 100), "near1": (0.999, 1.001)}


def is_operand(name: str) -> bool:
    return name.split("_")[0] in _KINDS


def _shape(words: list[str], n: int) -> tuple[int, ...]:
    side, edge = math.isqrt(n), round(n ** (1 / 3))
    shapes = {
        **{"square": (side, side), "row": (side,), "column": (side, 1), "cube": (edge,) * 3},
        **{"tall": (n // 3, 3), "wide": (3, n // 3), "three": (3,), "third": (n // 3,)},
        "batch": (n // 16, 4, 4),
    }
    return next((shapes[word] for word in words if word in shapes), (n,))


def make(name: str, n: int) -> np.ndarray:
    """About `n` random elements. Floats lie between 0.5 and 2 by default; integers are positive."""
    kind, *words = name.split("_")
    shape, random = _shape(words, n), np.random.default_rng(zlib.crc32(name.encode()))
    match kind:
        case "mask":
            return random.random(shape) < 0.5
        case "true" | "false":
            return np.full(shape, kind == "true")
        case "permutation":
            return random.permutation(shape[0])
        case "index":
            return random.integers(shape[-1], size=shape)
        case "counts":
            return random.integers(2 * shape[0], size=shape)
    dtype = _DTYPES[kind]
    if dtype.kind in "iu":
        return random.integers(1, min(n, np.iinfo(dtype).max), shape, dtype)
    values = random.uniform(*next((_RANGES[x] for x in words if x in _RANGES), (0.5, 2)), shape)
    if dtype.kind == "c":
        values = values + 1j * random.uniform(0.5, 2, shape)
    if "batch" in words:
        values += 8 * np.eye(4)  # well conditioned
    return (np.sort(values) if "sorted" in words else values).astype(dtype)
