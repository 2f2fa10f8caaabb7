"""The memory that traced arrays stand for.

A traced array is on a device that does not exist. It has a real or a made-up address, so slicing
and tests of overlap work on it unchanged, and no path to NumPy or a kernel can read it by mistake.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pkport import _core, dtypes, strided
from pkport._core import DeviceArray
from pkport.dtypes import DType
from pkport.strided import Data
from pkport.views import storage
from pkport.views.view import View

# New blocks lie where no real memory does, so that one test of addresses finds every overlap.
_FIRST_ADDRESS, _SPACING, _PLACES = 2**61, 2**42, 2**19
# Below these, finding a cache line's start, and the pool's bookkeeping, cost more than they save.
_ALIGNED_BYTES, _POOLED_BYTES, _CACHE_LINE = 2**13, 2**20, 64
_serial = itertools.count()


@dataclass(eq=False)
class Block:
    """A whole array: one that the record makes for itself, or else one that comes from outside."""

    trace: object
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    gpu: int | None
    order: Sequence[int] | None = None  # of the axes of one that is made
    captured: Data | None = None
    number: int | None = None  # its place among the numbers that each run of a plan is given
    views: list[weakref.ref[View]] = field(default_factory=list)

    @classmethod
    def new(
        cls,
        trace: object,
        shape: tuple[int, ...],
        dtype: DType,
        gpu: int | None,
        order: Sequence[int],
    ) -> Block:
        strides = strided.dense_strides(shape, dtype.itemsize, order)
        if max((0, *map(int.__mul__, shape, strides))) >= _SPACING:
            raise MemoryError(f"no memory for a {dtype} View of shape {shape}")
        return cls(trace, _new_address(), shape, strides, dtype, gpu, tuple(order))

    @classmethod
    def of(cls, trace: object, data: Data, **origin: Any) -> Block:
        dtype, gpu = dtypes.as_dtype(data.dtype), strided.gpu_of(data)
        return cls(trace, strided.address(data), data.shape, data.strides, dtype, gpu, **origin)

    @classmethod
    def like(cls, trace: object, data: Data) -> Block:
        """One from outside that has this layout, and overlaps no other."""
        return replace(cls.of(trace, data), address=_new_address() + _SPACING // 2)

    def twin(self) -> Block:
        return replace(self, address=_new_address(), views=[])

    @property
    def is_made(self) -> bool:
        return self.order is not None and self.number is None

    def whole(self, *, writeable: bool = True) -> DeviceArray:
        kind, device = dtypes.ALL.index(self.dtype), strided.traced_device(self.gpu)
        return DeviceArray(self.address, kind, self.shape, self.strides, device, writeable, self)

    def enrol(self, view: View) -> None:
        self.views.append(weakref.ref(view))

    def live_views(self) -> list[View]:
        return [view for each in self.views if (view := each()) is not None]

    @functools.cached_property
    def _bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def allocate(self) -> Any:
        if self.gpu is not None or not 0 < self._bytes < _POOLED_BYTES:
            return storage.allocate(self.shape, self.dtype, self.gpu, self.order)
        if self._bytes < _ALIGNED_BYTES:
            return np.ndarray(self.shape, self.dtype.dtype, None, 0, self.strides)
        raw = np.empty(self._bytes + _CACHE_LINE, np.uint8)
        start = -_core.address(raw) % _CACHE_LINE
        return np.ndarray(self.shape, self.dtype.dtype, raw, start, self.strides)


def _new_address() -> int:
    return _FIRST_ADDRESS + next(_serial) % _PLACES * _SPACING


def block_of(data: Any) -> Block | None:
    owner = data.owner if isinstance(data, DeviceArray) else None
    return owner if isinstance(owner, Block) else None


def made_block(data: Any) -> Block | None:
    block = block_of(data)
    return block if block and block.is_made else None


def covers(data: Data, block: Block) -> bool:
    """Whether `data` is every element of a block that is made."""
    is_whole = data.size == np.prod(block.shape) and data.dtype == block.dtype.dtype
    return bool(is_whole) and strided.is_dense(data)


def placed(data: DeviceArray, block: Block, offset: int) -> DeviceArray:
    """A traced array of the same layout, `offset` bytes into `block`."""
    start = block.address + offset
    return DeviceArray(
        start, data.kind, data.shape, data.strides, data.device, data.writeable, block
    )


def rehoused(data: DeviceArray, block: Block) -> DeviceArray:
    """The same part of a twin of its block."""
    old = block_of(data)
    assert old
    return placed(data, block, data.address - old.address)


class Part:
    """A traced array, as a way to find the real one in the real memory of its block."""

    __slots__ = ("block", "is_part", "is_read_only", "is_whole", "layout")

    def __init__(self, data: DeviceArray) -> None:
        block = block_of(data)
        assert block
        self.block, self.is_part = block, data.dtype != block.dtype.dtype
        self.layout = data.shape, data.strides, data.address - block.address if data.size else 0
        self.is_whole = not self.is_part and self.layout == (block.shape, block.strides, 0)
        self.is_read_only = not data.writeable

    def within(self, memory: Data) -> Any:
        if self.is_whole:
            return memory
        return strided.restrided(strided.part(memory, 0) if self.is_part else memory, *self.layout)

    def for_user(self, memory: Data) -> Any:
        found = self.within(memory)
        if self.is_read_only:
            return strided.viewed(found, np.broadcast_to, found.shape)
        return found.view() if found is memory and isinstance(found, np.ndarray) else found
