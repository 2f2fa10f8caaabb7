"""What the core needs to know of a lowered kernel to launch it on the host."""

from __future__ import annotations

import math
from typing import Any

from pkport import dtypes
from pkport.analysis.rows import scatter_of
from pkport.backends.cpu.lowered_kernel import LoweredCpuKernel
from pkport.backends.cpu.memory.streaming import fewest_large_items
from pkport.backends.cpu.processor import cached_bytes
from pkport.ir import layout, walk
from pkport.ir.nodes import Atomic, Storage
from pkport.transforms.private_bins import AtomicLoad, Ownable, atomic_loads, may_wait

# In the order of `Merge` in bindings/cpu/variant.hpp.
_MERGES = "add", "multiply", "min", "max", "bitwise_and", "bitwise_or", "bitwise_xor"


def variant_fields(lowered: LoweredCpuKernel) -> dict[str, Any]:
    schedule, loop = lowered.schedule, lowered.run
    body = lowered.kernel.body
    loads = atomic_loads(body) if lowered.ownable else {}
    explicit = (atomic for atomic in walk.of_kind(body, Atomic) if not atomic.is_implied)
    large_items = 0.0 if schedule.stream == "always" else math.inf
    if schedule.stream == "auto":
        is_crossed = len(schedule.tile) > 1 and any(schedule.tile)
        streamed = loop.wide.body if loop.wide else loop.scalar
        large_items = fewest_large_items(
            lowered.kernel, loop.item, streamed, cached_bytes(), is_crossed=is_crossed
        )
    return {
        "bins": [_bins_fields(lowered, entry, loads[entry.array]) for entry in lowered.ownable],
        "has_explicit_atomics": any(a.array.storage is Storage.PARAMETER for a in explicit),
        "may_wait": bool(loads) and may_wait(body),
        "always_bins": schedule.bins == "always",
        "large_items": large_items,
        "shares_rows": schedule.shares_rows,
    }


def _bins_fields(lowered: LoweredCpuKernel, entry: Ownable, load: AtomicLoad) -> dict[str, Any]:
    """The fields of `Bins`."""
    array, bins, kernel = entry.array, entry.bins, lowered.kernel
    offsets = layout.word_offsets(kernel)
    fields: dict[str, Any] = {
        "word": offsets[array],
        "rank": array.rank,
        "unit_axis": -1 if array.unit_axis is None else array.unit_axis,
        "kind": dtypes.ALL.index(array.dtype),
        "is_implied": entry.is_implied,
        "slowdown": load.slowdown,
        "updates_an_item": load.updates,
    }
    if bins:
        identity = array.dtype(bins.identity.value).tobytes()
        fields |= {"op": _MERGES.index(bins.op.name), "identity": identity}
    if entry.is_implied and not (kernel.team or kernel.overlap or array.windows):
        assert lowered.races
        summary = lowered.races.analysis.summary
        writes = [access for access in summary.by_array()[array] if access.writes]
        if (scatter := scatter_of(summary, writes)) and not scatter.indexes.windows:
            fields["scatter"] = (
                offsets[scatter.indexes],
                dtypes.ALL.index(scatter.indexes.dtype),
                scatter.item_axis,
                layout.extent_word(offsets[array], scatter.axis),
            )
    return fields
