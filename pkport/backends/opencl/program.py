"""A kernel that is loaded on an OpenCL device, and how its launches are queued."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from pkport._core import OpenCLAllocation
from pkport.backends.gpu.loaded_kernel import LoadedKernel
from pkport.backends.interface import MISSING_FUNCTION
from pkport.backends.opencl import devices
from pkport.backends.opencl.codegen import FIRST_BUFFER, LAUNCH_WORDS, fits_in_arguments
from pkport.backends.opencl.work_queue import WorkQueue
from pkport.errors import CompilerError

_pack = struct.Struct(f"{len(LAUNCH_WORDS)}q").pack
_WORDS, _STATUS, _CANCEL, _PRINTS, _WORKSPACE, _LEVEL_1, _LOCAL = range(FIRST_BUFFER)
_BALLOT_BYTES = 1024  # the most local memory that a skeleton declares for itself


class LaunchPlan(NamedTuple):
    """What all launches of a variant share."""

    phases: int  # 1; 2 for a reduction; 3 for a parallel scan. See their templates
    slot_bytes: int  # of local memory for each work-item, which is enough for a total
    is_flat: bool  # its work-groups have one dimension


class Program:
    def __init__(self, queue: WorkQueue, built: Any, name: str) -> None:
        cl = queue.cl
        if name not in built.get_info(cl.program_info.KERNEL_NAMES).split(";"):
            raise CompilerError(MISSING_FUNCTION.format(name).replace('extern "C"', "__kernel"))
        self._queue, self._cl, self.wait = queue, cl, queue.wait
        self._local_bytes = -1  # as the kernel's arguments now have it
        with devices.explaining("load a kernel"):
            self._kernel = cl.Kernel(built, name)
            most = self._kernel.get_work_group_info(
                cl.kernel_work_group_info.WORK_GROUP_SIZE, queue.device
            )
        most = min(most, *queue.device.max_work_item_sizes[:2], 1024)
        # The core arranges a launch within these.
        self.limits = 1 << most.bit_length() - 1, queue.device.local_mem_size - _BALLOT_BYTES

    def launch(
        self,
        reporter: LoadedKernel,
        label: str | None,
        plan: LaunchPlan,
        words: bytes,
        buffers: Sequence[Any],
        geometry: tuple[int, ...],
        waits: bool,
    ) -> bytes | None:
        """Queue a workunit's launch. If it `waits`, this returns the bytes of its total."""
        queue, kernel, cl = self._queue, self._kernel, self._cl
        grid_x, grid_y, block_x, block_y, scratch_bytes, level_1_bytes = geometry
        threads, parts, (phases, slot_bytes, is_flat) = block_x * block_y, grid_x * grid_y, plan
        block = (threads, 1) if is_flat else (block_x, block_y)
        items = grid_x * block[0], grid_y * block[1]
        is_by_value = fits_in_arguments(len(words) // 8 + len(LAUNCH_WORDS), len(buffers))
        queue.require_own_process()
        try:
            with queue.lock:
                if (local_bytes := threads * slot_bytes + scratch_bytes) != self._local_bytes:
                    self._set_lasting_arguments(local_bytes, reporter.prints)
                for number, buffer in enumerate(buffers, FIRST_BUFFER):
                    kernel.set_arg(number, buffer)
                if is_flat:
                    # A kernel keeps no buffer alive, so these two are set for every launch.
                    totals = parts * (1 + threads * (phases == 3))
                    level_1 = queue.take(grid_x * level_1_bytes) if level_1_bytes else None
                    kernel.set_arg(_LEVEL_1, level_1)
                    kernel.set_arg(_WORKSPACE, queue.workspace(totals * slot_bytes * (phases > 1)))
                site = queue.log.add(reporter, label)
                for phase in range(1 if (phases, parts) == (2, 1) else phases):
                    whole = words + _pack(site, scratch_bytes and not phase, phase, parts, block_x)
                    kernel.set_arg(_WORDS, kept := whole if is_by_value else queue.filled(whole))  # noqa: F841
                    size = block if phase == 1 else items
                    event = cl.enqueue_nd_range_kernel(queue.queue, kernel, size, block)
                pending = queue.read_status() if waits else queue.queue.flush()
        except cl.Error as error:
            raise devices.explained(error, f"launch '{reporter.name}'") from None
        if pending:
            return queue.finish(*pending)
        queue.pace(event)
        return None

    def _set_lasting_arguments(self, local_bytes: int, prints: bool) -> None:
        queue = self._queue
        if prints:
            queue.enable_prints()
        local = self._cl.LocalMemory(max(local_bytes, 16))
        values = queue.status, queue.cancel, queue.prints if prints else None, None, None, local
        for number, value in enumerate(values, _STATUS):
            self._kernel.set_arg(number, value)
        self._local_bytes = local_bytes

    def call(self, arguments: Sequence[Any], blocks: int, threads: int) -> None:
        """Run a user's own kernel on ctypes values, and wait. A pointer is a whole buffer."""
        queue = self._queue
        with queue.lock, devices.explaining("launch a kernel"):
            for number, value in enumerate(arguments):
                is_pointer = isinstance(value, ctypes.c_void_p)
                held = OpenCLAllocation.locate(value.value)[0] if is_pointer else bytes(value)
                self._kernel.set_arg(number, held)
            size, block = (blocks * threads,), (threads,)
            self._cl.enqueue_nd_range_kernel(queue.queue, self._kernel, size, block)
        queue.wait()
