"""The back end of the OpenMP and Serial spaces."""

from __future__ import annotations

import ctypes
import dataclasses
import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import _core, dtypes, strided
from pkport.backends.cpu import codegen, processor, toolchain
from pkport.backends.cpu.lower import lower_for_cpu
from pkport.backends.cpu.lowered_kernel import LoweredCpuKernel
from pkport.backends.cpu.processor import this_cpu
from pkport.backends.cpu.variant_fields import variant_fields
from pkport.backends.hardware import Hardware
from pkport.backends.interface import (
    HOST,
    MISSING_FUNCTION,
    Backend,
    Binary,
    Device,
    ReplayRequest,
)
from pkport.backends.printer.source import Source
from pkport.dtypes import DType
from pkport.errors import CompilerError
from pkport.ir.nodes import Kernel
from pkport.ir.schedule import Schedule


class CpuBackend(Backend[LoweredCpuKernel]):
    space, compiler_name, dlpack_type = "OpenMP", "C++", 1

    variant_fields = staticmethod(variant_fields)
    compile = staticmethod(toolchain.compile_library)
    compiler_identity = staticmethod(toolchain.identity)
    compiler_info = staticmethod(toolchain.describe)

    def lower(self, kernel: Kernel, *, in_order: bool = False, **options: Any) -> LoweredCpuKernel:
        return lower_for_cpu(kernel, this_cpu().target, in_order=in_order, **options)

    def lowering_identity(self) -> object:
        return this_cpu().identity, this_cpu().flags, processor.cached_bytes()

    def schedule(self, lowered: LoweredCpuKernel) -> Schedule:
        return Schedule(**dataclasses.asdict(lowered.schedule))

    @property
    def vector_registers(self) -> int:  # type: ignore[override]
        return this_cpu().target.registers

    def print(self, lowered: LoweredCpuKernel, **options: Any) -> Source:
        return codegen.generate(lowered, this_cpu().target, **options)

    def load(self, device: Device, binary: Binary, name: str | None) -> Any:
        if name is None:
            return binary.open(lambda path: _core.Entries(os.fsencode(path)))
        try:
            function = binary.open(lambda path: ctypes.CDLL(str(path)))[name]
        except AttributeError:
            raise CompilerError(MISSING_FUNCTION.format(name)) from None
        except OSError as error:
            raise CompilerError(f"the compiled source cannot be loaded: {error}") from None
        function.restype = None
        return function

    def launch(
        self, device: Device, function: Any, arguments: Sequence[Any], blocks: int, threads: int
    ) -> None:
        if (blocks, threads) != (1, 1):
            raise ValueError("blocks and threads are for a GPU; on the CPU a function runs once")
        function(*arguments)

    def make_replayer(self, device: Device, request: ReplayRequest) -> _core.Replayer:
        launches = request.steps.frozen_launches()
        request.load_steps({number: launch.load for number, launch in enumerate(launches)})
        return _core.CpuReplayer(request.steps)

    def devices(self) -> list[Device]:
        return [HOST]

    def current(self) -> Device:
        return HOST

    def identity(self, device: Device) -> str:
        cpu = this_cpu()
        return f"cpu-{hashlib.sha256(repr((cpu.identity, cpu.flags)).encode()).hexdigest()[:16]}"

    def hardware(self, device: Device, threads: int) -> Hardware:
        return processor.describe(threads)

    def allocate(
        self, device: Device, shape: Sequence[int], dtype: DType, order: Sequence[int], **how: bool
    ) -> Any:
        block = (np.zeros if how.get("zeroed") else np.empty)(shape, dtype.dtype)
        strides = strided.dense_strides(shape, dtype.itemsize, order)
        return np.ndarray(shape, dtype.dtype, block, 0, strides)

    def copy(self, target: Any, source: Any) -> None:
        target[...] = source

    def has_array_library(self) -> bool:
        return True

    def is_reachable_by_mpi(self) -> bool:
        return True

    def to_dlpack(
        self, data: Any, stream: Any, max_version: tuple[int, int] | None, *, is_copy: bool
    ) -> Any:
        if dtypes.as_dtype(data.dtype) is not dtypes.bfloat16:
            return data.__dlpack__(stream=stream, max_version=max_version)
        bits = data.view("u2").__dlpack__(stream=stream, max_version=max_version)
        return _core.relabel_dlpack(bits, dtypes.ALL.index(dtypes.bfloat16))


BACKEND = CpuBackend()
