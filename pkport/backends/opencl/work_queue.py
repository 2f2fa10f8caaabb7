"""One OpenCL device: its in-order queue, its memory, and the faults and prints of its kernels."""

from __future__ import annotations

import gc
import mmap
import os
import struct
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport._core import LaunchLog, OpenCLAllocation
from pkport.backends.interface import DEFAULT_STREAM, Device
from pkport.backends.opencl import devices
from pkport.errors import OpenCLError

# `pk_status` of templates/opencl.h: two 32-bit counts, a result, and a fault's record.
_STATUS = struct.Struct("II256s")
_FAULT_WORDS, _PRINT_WORDS = 509, 1 << 20
_MOST_QUEUED = 256  # launches between two marks. The host stays less than two marks ahead
_EAGER_SECONDS = 200e-6


class WorkQueue:
    """`lock` keeps a launch's commands together, since launches share kernels and the workspace."""

    def __init__(self, device: Device) -> None:
        assert device.index is not None
        self.cl, self.title, self.device = (
            devices.library(),
            device.title,
            devices.numbered(device.index),
        )
        self.lock, self.log = threading.RLock(), LaunchLog(device.title)
        self.is_inherited = False  # from the process that forked this one
        self.prints: Any = None
        self._mark: Any = None
        self._workspace: Any = None
        self._abandoned: list[Any] = []  # dropping a copy's event would wait for it
        self._cancel = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.uint32)
        cl, flags = self.cl, self.cl.mem_flags
        with devices.explaining(f"start {self.title}"):
            self.context = cl.Context([self.device])
            self.queue = cl.CommandQueue(self.context)
            self._pool = cl._cl.MemoryPool(cl._cl.ImmediateAllocator(self.queue))
            self.status = self.filled(bytes(_STATUS.size + 8 * _FAULT_WORDS))
            shared = flags.READ_ONLY | flags.USE_HOST_PTR
            self.cancel = cl.Buffer(self.context, shared, hostbuf=self._cancel)
            self._capacity, self._largest = (
                self.device.global_mem_size,
                self.device.max_mem_alloc_size,
            )
        devices.warn_if_cpu_was_not_chosen(self.device)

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
                return self.cl._cl.ImmediateAllocator(self.queue)(size)
            return pool.allocate(size)
        except self.cl.Error as error:
            raise devices.explained(error, f"allocate {size:,} bytes on {self.title}") from None

    def allocate(self, size: int, *, zeroed: bool) -> OpenCLAllocation:
        buffer = self.take(size)
        if zeroed and size:
            with devices.explaining("zero memory"):
                self.cl.enqueue_fill_buffer(self.queue, buffer, bytes(16), 0, size + 15 & -16)
        return OpenCLAllocation(buffer)

    def workspace(self, size: int) -> Any:
        """Memory for one launch's partial totals. Hold the lock."""
        if self._workspace is None or self._workspace.size < size:
            self._workspace = self.take(size)
        return self._workspace

    def copy(self, target: Any, source: Any, **offsets: int) -> None:
        """`pyopencl.enqueue_copy`, which is complete on return if one side is the host's."""
        with devices.explaining("copy memory"):
            self.cl.enqueue_copy(self.queue, target, source, **offsets)

    def enable_prints(self) -> None:
        self.prints = self.prints or self.take(8 * (_PRINT_WORDS + 1))

    # Waiting

    def pace(self, event: Any) -> None:
        """Call this after a launch, so that a loop of launches cannot fill the host's memory."""
        if self.log.launches() % _MOST_QUEUED == 0:
            earlier, self._mark = self._mark, event
            if self.log.is_full():
                self.wait()
            elif earlier:
                self._await(earlier)

    def follow(self, stream: int) -> None:
        """There is only one stream."""

    def wait(self, stream: int = DEFAULT_STREAM) -> None:
        self.finish(*self.read_status())

    def read_status(self) -> tuple[Any, bytearray, int]:
        """Queue a read of the status, and return the arguments of `finish`."""
        status = bytearray(_STATUS.size)
        with self.lock, devices.explaining("finish its work"):
            event = self.cl.enqueue_copy(self.queue, status, self.status, is_blocking=False)
            self.queue.flush()
            return event, status, self.log.launches()

    def finish(self, event: Any, status: bytearray, launches: int) -> bytes:
        """Wait, print what kernels printed and raise their fault. Returns the latest result."""
        self._await(event)
        faulted, words_printed, result = _STATUS.unpack(status)
        with self.lock:
            if faulted or words_printed or self._cancel[0]:
                self._deliver_records(raise_fault=True)
            elif launches == self.log.launches():
                self.log.deliver([], False)
        self.log.finish_wait()
        return bytes(result)

    def abandon_work(self) -> None:
        """Long loops look at `cancel`, and stop as at a fault.

        If the queue is too long to drain here, the next wait reports any that did.
        """
        self._cancel[0] = 1
        marker = self.cl.enqueue_marker(self.queue)
        self.queue.flush()
        if _ends_within(marker, 0.5):
            with self.lock:
                self._deliver_records(raise_fault=False)

    def _await(self, event: Any) -> None:
        try:
            _ends_within(event, float("inf"))
        except OpenCLError:
            raise
        except BaseException:
            self._abandoned.append(event)
            self.abandon_work()
            raise

    def _read(self, buffer: Any, words: int, offset: int = 0) -> NDArray[np.int64]:
        values = np.empty(words, np.int64)
        self.copy(values, buffer, src_offset=offset)
        return values

    def _deliver_records(self, *, raise_fault: bool) -> None:
        # Under the lock nothing new is launched, and other threads' queued work is soon done.
        faulted, words_printed = self._read(self.status, 1).view(np.uint32).tolist()
        records: list[int] = []
        if words_printed:
            records = self._read(self.prints, min(words_printed, _PRINT_WORDS + 1)).tolist()
            end = 0
            while end < len(records) and records[end]:
                end += 3 + records[end + 2]
            del records[end:]
        if faulted:
            fault = self._read(self.status, _FAULT_WORDS, _STATUS.size).tolist()
            records += fault[: 3 + fault[2]] if raise_fault else ()
            self.log.note_fault()
        self._cancel[0] = 0
        self._abandoned.clear()
        self.copy(self.status, bytes(8))
        self.log.deliver(records, raise_fault and words_printed > _PRINT_WORDS)


def _ends_within(event: Any, seconds: float) -> bool:
    """Polls, since the driver's waits ignore Ctrl-C. A sleep is short beside the wait so far."""
    start = time.perf_counter()
    while (state := event.command_execution_status) > 0:
        if (waited := time.perf_counter() - start) > seconds:
            return False
        if waited < _EAGER_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 64, 0.002))
    if state < 0:
        raise OpenCLError(f"the OpenCL driver ended a command with the error {state}")
    return True
