"""The part of a back end that is the same for every GPU."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import Any

from pkport import dtypes, strided
from pkport._core import DeviceArray
from pkport.backends.gpu.lower import LoweredGpuKernel, lower_for_gpu
from pkport.backends.gpu.resolve_schedule import GpuTarget
from pkport.backends.interface import Backend, Device
from pkport.dtypes import DType
from pkport.ir.nodes import Array, Kernel
from pkport.ir.schedule import Schedule, When


class GpuBackend(Backend[LoweredGpuKernel]):
    @property
    def target(self) -> GpuTarget:
        return GpuTarget(self.space)

    def lower(self, kernel: Kernel, *, in_order: bool = False, **options: Any) -> LoweredGpuKernel:
        return lower_for_gpu(kernel, self.target, **options)

    def schedule(self, lowered: LoweredGpuKernel) -> Schedule:
        order, loop = lowered.schedule.order, lowered.run
        bins: When = "auto" if loop.bins else "never"
        return Schedule(order=order, bins=bins, block=lowered.shape.threads, items=loop.items)

    def variant_fields(self, lowered: LoweredGpuKernel) -> dict[str, Any]:
        team, bins = lowered.run.team, lowered.run.bins
        arrays = [value for value in lowered.kernel.parameters if isinstance(value, Array)]
        return {
            "shape": lowered.shape,
            "rounds": lowered.rounds,
            "binned": [arrays.index(copy.array) for copy in bins.copies] if bins else [],
            "has_lanes": bool(team and team.has_lanes),
            "gains_from_threads": bool(team and team.gains_from_threads),
        }

    def allocate(
        self, device: Device, shape: Sequence[int], dtype: DType, order: Sequence[int], **how: bool
    ) -> DeviceArray:
        size = math.prod(shape) * dtype.itemsize
        if max((size, *shape)) >= 2**62:
            raise MemoryError(f"no GPU has memory for a {dtype} View of shape {tuple(shape)}")
        block = self.allocate_bytes(device, size, **how)
        kind, strides = dtypes.ALL.index(dtype), strided.dense_strides(shape, dtype.itemsize, order)
        return DeviceArray(block.address, kind, shape, strides, device.code, True, block)

    @abc.abstractmethod
    def allocate_bytes(
        self, device: Device, size: int, zeroed: bool = False, managed: bool = False
    ) -> Any:
        """An object that owns `size` bytes of the device's memory, starting at its `address`."""
