"""Random numbers, bit for bit as `translator/library/randoms.py` has a kernel compute them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pkport.debug.memory import Item, RaceDetector, Site, Strand
from pkport.dtypes import float32, float64
from pkport.ir.random import RandomPool
from pkport.translator.binding import type_hints
from pkport.translator.library.randoms import ROUNDS, STEP


def _mix(x: int) -> int:
    x %= 2**64
    for shift, factor in ROUNDS:
        x = (x ^ x >> shift) * factor % 2**64
    return x


def _derive(state: int, numbers: Iterable[int]) -> int:
    for number in numbers:
        state = _mix(_mix((number + 1) * STEP) ^ state)
    return state % 2**64


def _advance(strand: Strand) -> int:
    if strand.stream is None:
        item, rank, *_ = strand.actor
        strand.stream = _derive(0, item if rank is None else (*item, rank))
    strand.stream += STEP
    return strand.stream


@contextlib.contextmanager
def nested_streams(strand: Strand, *, is_of_team: bool) -> Iterator[Callable[[Item], None]]:
    """Gives each index of a nested launch its stream, whichever thread runs it."""
    if is_of_team:
        previous = strand.team_stream
        base = strand.team_stream = STEP + (previous or _derive(1, strand.actor.item))
    else:
        base = _advance(strand)
    outer = strand.stream
    try:
        yield lambda index: setattr(strand, "stream", _derive(base, index))
    finally:
        strand.stream = outer


class RandomDraws:
    """The draws of one launch."""

    def __init__(self, detector: RaceDetector) -> None:
        self._detector = detector
        self._keys: dict[RandomPool, int] = {}
        self.pools: list[RandomPool] = []  # among the workunit's arguments and members

    def use(self, pool: RandomPool) -> int:
        """The pool's key for this launch. The first use advances the pool."""
        if pool not in self._keys:
            self._keys[pool] = _derive(0, (int(pool.seed), pool.launches))
            pool.launches += 1
        return self._keys[pool]

    def draw(self, site: Site, pool: RandomPool, dtype: Any = float, /) -> Any:
        result_type = type_hints.scalar_type(dtype)
        if not result_type or result_type.kind not in "iuf":
            site.wrong_type(
                f"rand takes an integer or a float dtype, not {dtype!r}",
                "Write pk.rand(pk.float64).",
            )
        bits = _mix(_mix(_advance(self._detector.strand)) ^ self.use(pool))
        count = {float32: 24, float64: 53}.get(result_type) or result_type.limits[1].bit_length()
        top = bits >> (64 - count)
        return result_type(top if result_type.is_integer else top * 2.0**-count)

    def draw_from_only_pool(self, site: Site, dtype: Any = float, /) -> Any:
        if len(self.pools) != 1:
            site.refuse(
                "pk.rand needs one pool among the workunit's arguments or members, "
                f"and there are {len(self.pools)}",
                "Pass a pk.RandomPool, and with several, write pool.rand(dtype).",
            )
        return self.draw(site, self.pools[0], dtype)
