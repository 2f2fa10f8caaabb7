"""Fourier transforms of many lines, with a line in each SIMD lane.

A block of lines is copied into scratch memory, where a point's real and imaginary parts are a
vector each. It is transformed there by decimation in frequency, and copied out in digit-reversed
order. The butterflies are listed in a table, so a new length compiles nothing.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import dtypes
from pkport.array.kernels.launching import over, thread_count
from pkport.backends.interface import HOST
from pkport.ir.schedule import Schedule
from pkport.parallel.dispatch import parallel_for
from pkport.parallel.stage_launches import space_on
from pkport.runtime.spaces import ExecutionSpace
from pkport.translator.source.decorators import function, workunit
from pkport.views import storage

_LONGEST = 4096  # points; a block of such lines still fits in the second-level cache
_GREATEST_RADIX = 256  # a butterfly's time is quadratic in it
_VECTOR_BYTES = 64
_UNTANGLE = 1  # in the table, in place of a radix
_WHOLE_BLOCKS = sys.intern(Schedule(tile=(1, _VECTOR_BYTES), jam=(1, 1), stream="never").to_json())


@function
def _put(line: Any, k: Any, re: Any, im: Any, root: Any) -> None:
    line[k], line[k + 1] = re * root.real - im * root.imag, re * root.imag + im * root.real


@function
def _butterfly_2(line: Any, a: Any, gap: Any, roots: Any, turn: Any) -> None:
    ar, ai, br, bi = line[a], line[a + 1], line[a + gap], line[a + gap + 1]
    line[a], line[a + 1] = ar + br, ai + bi
    _put(line, a + gap, ar - br, ai - bi, roots[turn])


@function
def _butterfly_4(line: Any, a: Any, gap: Any, roots: Any, turn: Any) -> None:
    b, c, d = a + gap, a + 2 * gap, a + 3 * gap
    ar, ai, br, bi = line[a], line[a + 1], line[b], line[b + 1]
    cr, ci, dr, di = line[c], line[c + 1], line[d], line[d + 1]
    ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
    br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
    line[a], line[a + 1] = ar + br, ai + bi
    _put(line, b, cr + di, ci - dr, roots[turn])
    _put(line, c, ar - br, ai - bi, roots[2 * turn])
    _put(line, d, cr - di, ci + dr, roots[3 * turn])


@function
def _butterfly_odd(
    line: Any, k: Any, gap: Any, roots: Any, turn: Any, radix: Any, step: Any
) -> None:
    """Terms q and `radix - q` share their products. `roots[step]` is the radix's root of unity."""
    n, half = np.uint64(len(roots)), radix // 2
    sum_re, sum_im = first_re, first_im = line[k], line[k + 1]
    for j in range(half):
        a, b, pair = k + (j + 1) * gap, k + (radix - 1 - j) * gap, 2 * n + 4 * j
        ar, ai, br, bi = line[a], line[a + 1], line[b], line[b + 1]
        line[pair], line[pair + 1] = ar + br, ai + bi
        line[pair + 2], line[pair + 3] = ar - br, ai - bi
        sum_re, sum_im = sum_re + (ar + br), sum_im + (ai + bi)
    line[k], line[k + 1] = sum_re, sum_im
    for q in range(1, half + 1):
        ar, ai, angle = first_re, first_im, np.uint64(0)
        br = bi = line.dtype.type(0)
        for j in range(half):
            angle = min(angle + q * step, angle + q * step - n)  # modulo n, since it is unsigned
            root, pair = roots[angle], 2 * n + 4 * j
            ar, ai = ar + line[pair] * root.real, ai + line[pair + 1] * root.real
            br, bi = br + line[pair + 2] * root.imag, bi + line[pair + 3] * root.imag
        _put(line, k + q * gap, ar - bi, ai + br, roots[q * turn])
        _put(line, k + (radix - q) * gap, ar + bi, ai - br, roots[(radix - q) * turn])


@function
def _untangle(line: Any, a: Any, b: Any, root: Any, new_b: Any) -> None:
    """Converts two terms of a real line's transform from or to those of its pairs as complex."""
    ar, ai, br, bi = line[a], line[a + 1], line[b], line[b + 1]
    re = (ai + bi) * root.real + (ar - br) * root.imag
    im = (ai + bi) * root.imag - (ar - br) * root.real
    line[a], line[a + 1] = (ar + br) + re, im + (ai - bi)
    line[new_b], line[new_b + 1] = (ar + br) - re, im - (ai - bi)


@function
def _butterfly(line: Any, row: Any, roots: Any) -> None:
    radix, k, gap, turn = row[0], row[1], row[2], row[3]
    if radix == 4:
        _butterfly_4(line, k, gap, roots, turn)
    elif radix == 2:
        _butterfly_2(line, k, gap, roots, turn)
    elif radix == _UNTANGLE:
        _untangle(line, k, gap, roots[turn], row[4])
    else:
        _butterfly_odd(line, k, gap, roots, turn, radix, row[4])


@function
def _line_of(sheets: Any, block: Any, lanes: Any, lane: Any) -> Any:
    """A sheet's last block overlaps the one before it, so that all its lanes are in use."""
    count = sheets.shape[1]
    sheet, place = divmod(block, (count + lanes - 1) // lanes)
    return sheets[sheet, min(place * lanes, count - lanes) + lane]


@function
def _copy_in(line: Any, source: Any, step: Any, zeros: Any) -> None:
    for j in range(zeros):
        line[j] = 0
    for j in range(len(source)):
        if source.ndim == 2:
            line[2 * j], line[2 * j + 1] = source[j, 0], source[j, 1]
        else:
            line[j * step] = source[j]


@function
def _run_table(line: Any, table: Any, roots: Any) -> None:
    for row in range(len(table)):
        _butterfly(line, table[row], roots)


@function
def _copy_out(target: Any, line: Any, places: Any, scale: Any) -> None:
    for j in range(len(target)):
        if target.ndim == 2:
            target[j, 0], target[j, 1] = (
                line[places[2 * j]] * scale,
                line[places[2 * j] + 1] * scale,
            )
        else:
            target[j] = line[places[j]] * scale


@workunit(checked=False)
def _transform(
    worker, lane, out, x, scratch, blocks, step, zeros, is_hermitian, table, roots, places, scale
):  # type: ignore[no-untyped-def]
    line, lanes = scratch[worker, :, lane], scratch.shape[2]
    for block in range(blocks * worker // len(scratch), blocks * (worker + 1) // len(scratch)):
        _copy_in(line, _line_of(x, block, lanes, lane), step, zeros)
        if is_hermitian:
            line[1] = 0
            if len(roots) % 2:  # the other terms stand for their conjugates too
                line[0] *= 0.5
            else:
                line[len(roots) + 1] = 0
        _run_table(line, table, roots)
        _copy_out(_line_of(out, block, lanes, lane), line, places, scale)


def roots_of_unity(powers: NDArray[Any], n: int, real: np.dtype[Any]) -> NDArray[Any]:
    """`exp(-2πi * powers / n)`, found in extended precision, and exact on the axes."""
    angles = powers * (-8 * np.arctan(np.longdouble(1)) / n)
    parts = np.stack([np.cos(angles), np.sin(angles)], axis=-1).astype(real)
    parts[abs(parts) < 1 / n] = 0
    return parts.view(np.promote_types(real, np.complex64))[..., 0]


@functools.lru_cache(256)
def _radices(n: int) -> tuple[int, ...]:
    """Empty if `n` has too great a prime factor."""
    radices = []
    for radix in 4, 2, *range(3, _GREATEST_RADIX, 2):
        while n % radix == 0:
            radices.append(radix)
            n //= radix
    return tuple(radices) if n == 1 else ()


def _butterflies(n: int, start: int, span: int, radices: Sequence[int]) -> Iterator[Sequence[int]]:
    """Those of `span` points, depth first so that they stay in the cache.

    Each is a radix, the place of its first point, the gap between its points, and two powers of
    the nth root of unity: its first twiddle factor, and the radix's own root.
    """
    radix, gap = radices[0], span // radices[0]
    for j in range(gap):
        yield radix, 2 * (start + j), 2 * gap, j * n // span, n // radix
    if gap > 1:
        for part in range(start, start + span, gap):
            yield from _butterflies(n, part, gap, radices[1:])


@functools.lru_cache(64)
def _plan(name: str, n: int, real: np.dtype[Any]) -> tuple[dict[str, Any], int, float]:
    """The kernel's arguments for this transform, how many numbers it reads, and its own scale."""
    is_halved = "r" in name and n % 2 == 0
    points = n // 2 if is_halved else n
    table = [*_butterflies(n, 0, points, _radices(points))]
    places = 2 * np.arange(points).reshape(_radices(points)).T.ravel()
    pairs = range(points // 2 + 1 if is_halved else 0)
    if name == "rfft":
        places = np.append(places, n)
        table += [
            (_UNTANGLE, places[k], places[(points - k) % points], k, places[points - k])
            for k in pairs
        ]
    elif name != "fft":
        places = places[-np.arange(points)]
        table[:0] = [(_UNTANGLE, 2 * k, n - 2 * k, points - k, n - 2 * k) for k in pairs]
    if name != "irfft" or is_halved:
        places = (places[:, None] + [0, 1]).ravel()
    arguments = {
        # Unsigned indexes spare each access the test for a negative one.
        "table": np.array(table, np.uint64),
        "places": places.astype(np.uint64),
        "roots": roots_of_unity(np.arange(n), n, real),
        "is_hermitian": name == "irfft",
        "_pkport_schedule": _WHOLE_BLOCKS,
    }
    if name == "irfft":
        return arguments, *((n + 2, 1) if is_halved else (2 * n, 2))
    return arguments, 2 * points, 0.5 if is_halved else 1


def _as_sheets(x: NDArray[Any], axis: int, lanes: int) -> NDArray[Any]:
    """Real numbers by sheet, line and place. Complex lines with gaps get an axis for the parts."""
    x = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
    x = x.transpose(0, 2, 1) if x.shape[2] >= lanes else x.transpose(2, 0, 1)
    if x.dtype.kind != "c":
        return x
    return (x if x.strides[2] == x.itemsize else x[..., None]).view(x.real.dtype)


def can_transform(x: NDArray[Any], n: int, axis: int) -> bool:
    """Whether lines of `n` points suit the kernel, and there are enough to fill its lanes."""
    lines = max(math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :]))
    has_lanes = (
        space_on(HOST) is not ExecutionSpace.Serial and lines * x.real.itemsize >= _VECTOR_BYTES
    )
    return has_lanes and 2 < n <= _LONGEST and bool(_radices(n))


def transform(
    name: str, out: NDArray[Any], x: NDArray[Any], n: int, axis: int, scale: float
) -> None:
    """An "fft", "ifft", "rfft" or "irfft", times `scale`. `out` is dense, and apart from `x`."""
    real = x.real.dtype
    lanes = _VECTOR_BYTES // real.itemsize
    arguments, span, own_scale = _plan(name, n, real)
    step = 1 if x.dtype.kind == "c" or (name == "rfft" and n % 2 == 0) else 2
    x = x[(*[slice(None)] * axis, slice(n // 2 + 1 if name == "irfft" else n))]
    x, out = _as_sheets(x, axis, lanes), _as_sheets(out, axis, lanes)
    blocks = len(x) * -(-x.shape[1] // lanes)
    workers = min(2 * thread_count(), blocks)
    # An odd butterfly keeps its sums after the line.
    shape = workers, 2 * (n + max(_radices(n))), lanes
    parallel_for(
        name,
        over(HOST, workers, lanes),
        _transform,
        out=out,
        x=x,
        scratch=storage.allocate(shape, dtypes.OF_NUMPY[real], HOST),
        blocks=blocks,
        step=step,
        zeros=span if x[0, 0].size < span else 0,
        scale=real.type(scale * own_scale),
        **arguments,
    )
