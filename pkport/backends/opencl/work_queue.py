"""One OpenCL device: its in-order queue, its memory, and the faults and prints of its kernels."""

from __future__ import annotations

import ctypes
import gc
import mmap
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from pkport._core import OpenCLAllocation, OpenCLProgram, OpenCLQueue
from pkport.backends.interface import Device
from pkport.backends.opencl import devices
from pkport.errors import CompilerError

# `pk_status` of templates/opencl.h: a word of two counts, a result, and a fault's record.
_FAULT_START, _FAULT_WORDS = 1 + 32, 509
_PRINT_WORDS = 1 << 20


class WorkQueue(OpenCLQueue):
    """The base class launches and waits. It calls the public methods here for all that is rare."""

    def __init__(self, device: Device) -> None:
        self.cl, self.title = devices.library(), device.title
        self.device = devices.numbered(device.index or 0)
        self._lock = threading.RLock()
        self._prints: Any = None
        self._abandoned: list[Any] = []  # dropping a copy's event would wait for it
        self._cancel = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.uint32)
        cl, flags = self.cl, self.cl.mem_flags
        with devices.explaining(f"start {self.title}"):
            self.context = cl.Context([self.device])
            self._queue = cl.CommandQueue(self.context)
            self._allocator = cl._cl.ImmediateAllocator(self._queue)
            self._pool = cl._cl.MemoryPool(self._allocator)
            self._status = self.filled(bytes(8 * (_FAULT_START + _FAULT_WORDS)))
            shared = flags.READ_ONLY | flags.USE_HOST_PTR
            cancel = cl.Buffer(self.context, shared, hostbuf=self._cancel)
        self._capacity, self._largest = self.device.global_mem_size, self.device.max_mem_alloc_size
        super().__init__(self.title, self._queue, self._status, cancel, self._lock)
        self.is_cpu = devices.is_cpu(self.device)
        devices.warn_if_cpu_was_not_chosen(self.device)

    def explain(self, error: Exception) -> NoReturn:
        raise devices.explained(error, f"run a kernel on {self.title}") from None

    def require_own_process(self) -> None:
        if self.is_inherited:
            devices.listed()

    # Memory

    def filled(self, content: bytes) -> Any:
        flags = self.cl.mem_flags.READ_WRITE | self.cl.mem_flags.COPY_HOST_PTR
        return self.cl.Buffer(self.context, flags, hostbuf=content)

    def take(self, size: int) -> Any:
        """A buffer from the pool. The queue is in order, so one may be dropped while in use."""
        size = max(size + 15 & -16, 16)  # a narrow atomic works on the word around its element
        pool = self._pool
        if size > self._largest:
            raise MemoryError(
                f"{self.title} cannot hold {size:,} bytes in one View: its limit is "
                f"{self._largest:,}. Split the array into several."
            )
        if pool.active_bytes + size > self._capacity:
            gc.collect()
        if (free := self._capacity - pool.active_bytes) < size:
            raise MemoryError(
                f"{self.title} is out of memory: {size:,} bytes are wanted, and {free:,} of "
                f"{self._capacity:,} are free. Delete Views that you no longer need, or use more "
                "devices."
            )
        # The pool keeps freed memory for reuse, but leaves most of the device to other libraries.
        if pool.managed_bytes - pool.active_bytes > min(self._capacity // 4, free - size):
            pool.free_held()
        try:
            # The pool rounds sizes up, which could pass the limit.
            if size > self._largest // 2:
                return self._allocator(size)
            return pool.allocate(size)
        except self.cl.Error as error:
            raise devices.explained(error, f"allocate {size:,} bytes on {self.title}") from None

    def allocate(self, size: int, *, zeroed: bool) -> OpenCLAllocation:
        buffer = self.take(size)
        if zeroed and size:
            with devices.explaining("zero memory"):
                self.cl.enqueue_fill_buffer(self._queue, buffer, bytes(16), 0, size + 15 & -16)
        return OpenCLAllocation(buffer)

    def copy(self, target: Any, source: Any, **offsets: int) -> None:
        """`pyopencl.enqueue_copy`, which is complete on return if one side is the host's."""
        with devices.explaining("copy memory"):
            self.cl.enqueue_copy(self._queue, target, source, **offsets)

    def print_buffer(self) -> Any:
        self._prints = self._prints or self.take(8 * (_PRINT_WORDS + 1))
        return self._prints

    # Kernels

    def load(self, built: Any, name: str) -> OpenCLProgram:
        cl, device = self.cl, self.device
        if name not in built.get_info(cl.program_info.KERNEL_NAMES).split(";"):
            raise CompilerError(f"the source defines no __kernel function named {name!r}")
        with devices.explaining("load a kernel"):
            kernel = cl.Kernel(built, name)
            most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        threads = 1 << min(most, *device.max_work_item_sizes[:2], 1024).bit_length() - 1
        return OpenCLProgram(self, kernel, threads, device.local_mem_size)

    def call(self, kernel: Any, arguments: Sequence[Any], blocks: int, threads: int) -> None:
        """Run a user's own kernel on ctypes values, and wait. A pointer is a whole buffer."""
        with self._lock, devices.explaining("launch a kernel"):
            for number, value in enumerate(arguments):
                is_pointer = isinstance(value, ctypes.c_void_p)
                held = OpenCLAllocation.locate(value.value)[0] if is_pointer else bytes(value)
                kernel.set_arg(number, held)
            self.cl.enqueue_nd_range_kernel(self._queue, kernel, (blocks * threads,), (threads,))
        self.wait()

    # Faults and prints

    def follow(self, stream: int) -> None:
        """There is only one stream."""

    def abandon_work(self, *awaited: Any) -> None:
        """Long loops look at `cancel`, and stop as at a fault.

        If the queue is too long to drain here, the next wait reports any that did.
        """
        self._abandoned += awaited
        self._cancel[0] = self.is_cancelled = True
        marker = self.cl.enqueue_marker(self._queue)
        self._queue.flush()
        if self.ends_within(marker, 0.5):
            self.deliver_records(raise_fault=False)

    def _read(self, buffer: Any, words: int, offset: int = 0) -> NDArray[np.int64]:
        values = np.empty(words, np.int64)
        self.copy(values, buffer, src_offset=offset)
        return values

    def deliver_records(self, raise_fault: bool) -> None:
        # Under the lock nothing new is launched, and other threads' queued work is soon done.
        with self._lock:
            faulted, words_printed = self._read(self._status, 1).view(np.uint32).tolist()
            prints = self._printed_records(words_printed) if words_printed else []
            fault: list[int] = []
            if faulted and raise_fault:
                fault = self._read(self._status, _FAULT_WORDS, 8 * _FAULT_START).tolist()
            if faulted:
                self.note_fault()
            self._cancel[0] = self.is_cancelled = False
            self._abandoned.clear()
            self.copy(self._status, bytes(8))
            self.deliver(prints, fault, raise_fault and words_printed > _PRINT_WORDS)

    def _printed_records(self, words: int) -> list[int]:
        records: list[int] = self._read(self._prints, min(words, _PRINT_WORDS + 1)).tolist()
        end = 0
        while end < len(records) and records[end]:
            end += 3 + records[end + 2]
        return records[:end]
