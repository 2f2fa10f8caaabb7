"""The description of a device that every back end gives, with its peak rates."""

from __future__ import annotations

from typing import NamedTuple


class Peak(NamedTuple):
    """A rate for each second, with how it was derived; or None, with why it is unknown."""

    rate: float | None
    basis: str


class Hardware(NamedTuple):
    name: str
    cache_bytes: int | None  # of the last level
    bandwidth: Peak  # bytes
    flops: dict[str, Peak]  # by the dtype's name; a multiply-add counts as two


def peak_flops(count: int, core: str, units: tuple[int, int], hertz: float) -> dict[str, Peak]:
    """The peaks of `count` cores, each doing `units` float32 and float64 multiply-adds a cycle."""
    cores = f"{count} {core}{'s' * (count != 1)}"
    return {
        dtype: Peak(count * n * 2 * hertz, f"{cores} x {n} multiply-adds x {hertz / 1e9:g} GHz")
        for dtype, n in zip(("float32", "float64"), units, strict=True)
    }


def unknown_flops(reason: str) -> dict[str, Peak]:
    return dict.fromkeys(("float32", "float64"), Peak(None, reason))
