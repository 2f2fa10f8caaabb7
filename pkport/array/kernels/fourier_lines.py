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
from dataclasses import dataclass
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

_LONGEST = 8192  # complex points; a block of such lines takes 1 MiB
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
    count = len(sheets)
    sheet, place = divmod(block, (count + lanes - 1) // lanes)
    return sheets[min(place * lanes, count - lanes) + lane, sheet]


@function
def _copy_in(line: Any, source: Any, step: Any, zeros: Any) -> None:
    for j in range(zeros):
        line[j] = 0
    for j in range(len(source)):
        if source.dtype.kind == "c":
            line[2 * j], line[2 * j + 1] = source[j].real, source[j].imag
        else:
            line[j * step] = source[j]


@function
def _run_table(line: Any, table: Any, roots: Any) -> None:
    for row in range(len(table)):
        _butterfly(line, table[row], roots)


@function
def _copy_out(target: Any, line: Any, places: Any, scale: Any) -> None:
    for j in range(len(target)):
        if target.dtype.kind == "c":
            k = places[2 * j]
            # `complex()` would widen float32, and so halve the lanes.
            target[j] = line[k] * scale + 1j * (line[k + 1] * scale)
        else:
            target[j] = line[places[j]] * scale


@workunit(checked=False)
def _transform(  # type: ignore[no-untyped-def]
    worker, lane, out, x, scratch, blocks, step, zeros, is_hermitian, table, roots, places, scale
):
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


@functools.lru_cache(32)
def _tables(name: str, n: int, real: np.dtype[Any]) -> dict[str, Any]:
    """The butterflies, the roots of unity, and where each number of the result ends up."""
    points = _points(name, n)
    table = [*_butterflies(n, 0, points, _radices(points))]
    places: Any = 2 * np.arange(points).reshape(_radices(points)).T.ravel()
    pairs = range(points // 2 + 1 if points < n else 0)
    if name == "rfft":
        places = np.append(places, n)  # the last term goes after the line
        for k in pairs:
            table.append(
                (_UNTANGLE, places[k], places[(points - k) % points], k, places[points - k])
            )
    elif name != "fft":
        places = places[-np.arange(points)]
        table[:0] = [(_UNTANGLE, 2 * k, n - 2 * k, points - k, n - 2 * k) for k in pairs]
    if name != "irfft" or points < n:
        places = (places[:, None] + [0, 1]).ravel()
    # Unsigned indexes spare each access the test for a negative one.
    indexes = {"table": np.array(table, np.uint64), "places": places.astype(np.uint64)}
    return indexes | {"roots": roots_of_unity(np.arange(n), n, real)}


def _points(name: str, n: int) -> int:
    """An even number of real points is transformed as half as many complex ones."""
    return n // 2 if "r" in name and n % 2 == 0 else n


def suits(name: str, n: int) -> bool:
    """Whether the kernel takes lines of `n` points."""
    has_lanes = space_on(HOST) is not ExecutionSpace.Serial
    return has_lanes and n > 2 and _points(name, n) <= _LONGEST and bool(_radices(n))


@dataclass(frozen=True)
class Plan:
    """A transform of arrays of one shape, which it sees as sheets of lines."""

    name: str
    n: int
    real: np.dtype[Any]
    sheets: tuple[int, int, int]  # the lengths before the axis, along it (-1) and after it
    order: tuple[int, int, int]  # which of those is the line, the sheet and the point
    length: int  # how many of a line's points are read
    scratch: tuple[int, int, int]  # by worker, number and lane
    scale: float
    options: dict[str, Any]

    def _as_sheets(self, x: NDArray[Any], length: int | None = None) -> NDArray[Any]:
        """Contiguous complex lines become real ones, which a kernel loads in square blocks."""
        x = x.reshape(self.sheets).transpose(self.order)[..., :length]
        return x.view(self.real) if x.strides[2] == x.itemsize else x

    def run(self, out: NDArray[Any], x: NDArray[Any], scale: float) -> None:
        """`out` lies apart from `x`, and becomes sheets without a copy."""
        parallel_for(
            self.name,
            over(HOST, self.scratch[0], self.scratch[2]),
            _transform,
            out=self._as_sheets(out),
            x=self._as_sheets(x, self.length),
            scratch=storage.allocate(self.scratch, dtypes.OF_NUMPY[self.real], HOST),
            scale=self.real.type(scale * self.scale),
            **self.options,
            **_tables(self.name, self.n, self.real),
        )


def plan(name: str, x: NDArray[Any], n: int, axis: int) -> Plan | None:
    """For an "fft", "ifft", "rfft" or "irfft", unless the lines are too few or do not suit."""
    return _plan(name, x.shape, x.dtype, n, axis, thread_count()) if suits(name, n) else None


@functools.lru_cache(256)
def _plan(
    name: str, shape: tuple[int, ...], dtype: np.dtype[Any], n: int, axis: int, threads: int
) -> Plan | None:
    real = np.finfo(dtype).dtype
    lanes = _VECTOR_BYTES // real.itemsize
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    sheets, lines = (before, after) if after >= lanes else (after, before)
    if lines < lanes:
        return None
    blocks = sheets * -(-lines // lanes)
    is_halved, is_hermitian = _points(name, n) < n, name == "irfft"
    wanted = n // 2 + 1 if is_hermitian else n
    step = 1 if dtype.kind == "c" or (is_halved and name == "rfft") else 2
    is_filled = step == 1 and shape[axis] >= wanted and (is_halved or not is_hermitian)
    return Plan(
        name,
        n,
        real,
        sheets=(before, -1, after),
        order=(2, 0, 1) if after >= lanes else (0, 2, 1),
        length=wanted,
        # An odd butterfly keeps its sums after the line.
        scratch=(min(2 * threads, blocks), 2 * (n + max(_radices(n))), lanes),
        scale=(1 if is_halved else 2) if is_hermitian else (0.5 if is_halved else 1),
        options={
            "blocks": blocks,
            "step": step,
            "zeros": 0 if is_filled else 2 * _points(name, n) + 2,
            "is_hermitian": is_hermitian,
            "_pkport_schedule": _WHOLE_BLOCKS,
        },
    )
