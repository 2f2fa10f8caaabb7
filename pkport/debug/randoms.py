"""Random numbers, bit for bit as `translator.randoms` has a kernel compute them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pkport.debug.memory import Place, Watcher
from pkport.debug.races import Item, Strand
from pkport.dtypes import float32, float64
from pkport.errors import KernelTypeError, TranslationError
from pkport.ir.random import RandomPool
from pkport.translator.binding import type_hints
from pkport.translator.library.randoms import ROUNDS, STEP


def _mixed(x: int) -> int:
    x %= 2**64
    for shift, factor in ROUNDS:
        x = (x ^ x >> shift) * factor % 2**64
    return x


def _derived(state: int, numbers: Iterable[int]) -> int:
    for each in numbers:
        state = _mixed(_mixed((each + 1) * STEP) ^ state)
    return state % 2**64


def _advance(strand: Strand) -> int:
    if strand.stream is None:
        item, rank, *_ = strand.actor
        strand.stream = _derived(0, item if rank is None else (*item, rank))
    strand.stream += STEP
    return strand.stream


@contextlib.contextmanager
def nested_streams(strand: Strand, *, is_of_team: bool) -> Iterator[Callable[[Item], None]]:
    """Gives each index of a nested launch its stream, whichever thread runs it."""
    if is_of_team:
        known = strand.team_stream
        base = strand.team_stream = STEP + (known or _derived(1, strand.actor.item))
    else:
        base = _advance(strand)
    outer = strand.stream
    try:
        yield lambda index: setattr(strand, "stream", _derived(base, index))
    finally:
        strand.stream = outer


class Draws:
    """The draws of one launch."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._keys: dict[RandomPool, int] = {}
        self.at_hand: list[RandomPool] = []  # among the workunit's arguments and members

    def use(self, pool: RandomPool) -> int:
        """Moves `pool` on, once for the launch."""
        if pool not in self._keys:
            self._keys[pool] = _derived(0, (int(pool.seed), pool.launches))
            pool.launches += 1
        return self._keys[pool]

    def draw(self, place: Place, pool: RandomPool, dtype: Any = float, /) -> Any:
        wanted = type_hints.scalar_type(dtype)
        if not wanted or wanted.kind not in "iuf":
            raise KernelTypeError.at(
                place.position,
                f"rand takes an integer or a float dtype, not {dtype!r}",
                "Write pk.rand(pk.float64).",
            )
        bits = _mixed(_mixed(_advance(self._watcher.strand)) ^ self.use(pool))
        count = {float32: 24, float64: 53}.get(wanted) or wanted.limits[1].bit_length()
        top = bits >> (64 - count)
        return wanted(top if wanted.is_integer else top * 2.0**-count)

    def draw_from_the_pool(self, place: Place, dtype: Any = float, /) -> Any:
        if len(self.at_hand) != 1:
            raise TranslationError.at(
                place.position,
                "pk.rand needs one pool among the workunit's arguments or members, "
                f"and there are {len(self.at_hand)}",
                "Pass a pk.RandomPool, and with several, write pool.rand(dtype).",
            )
        return self.draw(place, self.at_hand[0], dtype)
