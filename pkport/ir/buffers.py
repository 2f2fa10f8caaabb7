"""The memory that a Program works on.

A stage names a whole `Buffer`, or a strided window of one. A window is a *traced array*: a
DeviceArray that has no memory, and whose owner is the Buffer. It has a real or a made-up address,
so slicing and tests of overlap work on it unchanged, and nothing can read it by mistake.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pkport import dtypes, strided
from pkport._core import DeviceArray
from pkport.dtypes import DType

# Made-up addresses lie where no real memory does, so one test of addresses finds every overlap.
_FIRST_ADDRESS, _SPACING, _PLACES = 2**61, 2**42, 2**19
_serial = itertools.count()


class Role(enum.Enum):
    ARGUMENT = enum.auto()  # an array that each run is given, or a constant's `memory`
    SCALAR = enum.auto()  # a number that each run is given, or a loop's counter
    ALLOCATED = enum.auto()  # a temporary or an output, which starts with no contents


@dataclass(eq=False)
class Buffer:
    """One array. Only a buffer whose sizes are all integers has an address, and so windows."""

    name: str
    role: Role
    dtype: DType
    shape: tuple[Any, ...]  # of Sizes
    device: Any = None
    order: Sequence[int] = ()  # the axes, from the longest stride to the shortest
    strides: tuple[int, ...] = ()
    address: int = 0
    memory: Any = None

    @classmethod
    def dense(
        cls, role: Role, dtype: DType, shape: tuple[int, ...], device: Any, order: Sequence[int]
    ) -> Self:
        strides = strided.dense_strides(shape, dtype.itemsize, order)
        if max((0, *map(int.__mul__, shape, strides))) >= _SPACING:
            raise MemoryError(f"no memory for a {dtype} View of shape {shape}")
        return cls("t", role, dtype, shape, device, tuple(order), strides, _new_address())

    def at_new_address(self) -> Self:
        """Another buffer with this layout, which overlaps no other whatever its strides' signs."""
        return replace(self, address=_new_address())

    def whole(self, *, writeable: bool = True) -> DeviceArray:
        kind, device = dtypes.ALL.index(self.dtype), self.device.traced_code
        return DeviceArray(self.address, kind, self.shape, self.strides, device, writeable, self)

    def window(self, layout: DeviceArray, offset: int) -> DeviceArray:
        """A traced array like `layout`, which starts `offset` bytes into this buffer."""
        fields = layout.kind, layout.shape, layout.strides, layout.device, layout.writeable
        return DeviceArray(self.address + offset, *fields, self)


def _new_address() -> int:
    return _FIRST_ADDRESS + next(_serial) % _PLACES * 2 * _SPACING


def buffer_of(operand: Any) -> Buffer | None:
    """None for a number, a size or a real array."""
    owner = operand.owner if isinstance(operand, DeviceArray) else operand
    return owner if isinstance(owner, Buffer) else None


def is_number(operand: Any) -> bool:
    """Whether a kernel can take this array by value: one constant element, or a scalar's."""
    if buffer := buffer_of(operand):
        return buffer.role is Role.SCALAR and not operand.shape
    return not isinstance(operand, DeviceArray) and not operand.shape


def covers_buffer(operand: Any) -> bool:
    """Whether an operand is every element of its buffer, each once."""
    buffer = buffer_of(operand)
    if buffer is None or buffer is operand:
        return buffer is operand
    is_whole = operand.size == math.prod(buffer.shape) and operand.dtype == buffer.dtype.dtype
    return bool(is_whole) and strided.is_dense(operand)


def may_overlap(a: Any, b: Any) -> bool:
    """For any two operands of stages."""
    if isinstance(a, DeviceArray) and isinstance(b, DeviceArray):
        return strided.may_overlap(a, b)
    return buffer_of(a) is not None and buffer_of(a) is buffer_of(b)
