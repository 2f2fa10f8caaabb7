"""The back end of the Cuda space."""

from __future__ import annotations

import sys
from typing import Any

from pkport import _core, strided
from pkport._core import Allocation, Allocator, DeviceArray, Gpu
from pkport.backends.cuda import codegen, driver, hardware, interchange, nvrtc, replay
from pkport.backends.cuda.stage_rows import stage_rows
from pkport.backends.gpu.backend import GpuBackend
from pkport.backends.gpu.lower import LoweredGpuKernel
from pkport.backends.hardware import Hardware
from pkport.backends.interface import MISSING_FUNCTION, Binary, Device, ReplayRequest, Scratch
from pkport.backends.printer.source import Source
from pkport.errors import CompilerError, CudaError, DeviceError
from pkport.ir.nodes import Kernel


def _architecture(target: Device | str) -> str:
    return target if isinstance(target, str) else f"sm_{Gpu.get(target.code).architecture}"


class CudaBackend(GpuBackend):
    space, compiler_name, dlpack_type = "Cuda", "NVRTC", 2

    has_array_library = staticmethod(interchange.has_cupy)
    is_reachable_by_mpi = staticmethod(interchange.is_mpi_cuda_aware)
    suits_mpi = staticmethod(interchange.suits_mpi)
    launch = staticmethod(driver.launch)
    call_array_library = staticmethod(interchange.call_cupy)
    to_dlpack = staticmethod(interchange.to_dlpack)
    cuda_array_interface = staticmethod(interchange.cuda_array_interface)

    def lower(self, kernel: Kernel, **options: Any) -> LoweredGpuKernel:
        return super().lower(kernel, warp_pass=stage_rows, **options)

    def print(self, lowered: LoweredGpuKernel, **options: Any) -> Source:
        return codegen.generate(lowered, **options)

    def compiler_identity(self, target: Device | str) -> object:
        if not isinstance(target, str):
            nvrtc.require_fits(driver.major_version())
        return _architecture(target), nvrtc.version(), nvrtc.FLAGS

    def compiler_info(self) -> dict[str, Any]:
        return {"version": nvrtc.version()}

    def compile(self, source: str, target: Device | str, scratch: Scratch) -> bytes:
        return nvrtc.compile_with_log(source, _architecture(target))[0]

    def load(self, device: Device, binary: Binary, name: str | None) -> int:
        assert name is not None
        try:
            return Gpu.get(device.code).load(binary.content, name)
        except CudaError as error:
            if "NOT_FOUND" not in str(error):
                raise
            raise CompilerError(MISSING_FUNCTION.format(name)) from None

    def make_replayer(self, device: Device, request: ReplayRequest) -> _core.Replayer:
        return replay.make_replayer(Gpu.get(device.code), request)

    def devices(self) -> list[Device]:
        return [Device(number, "cuda") for number in range(_core.gpu_count())]

    def started(self) -> list[Device]:
        return [Device(gpu.number, "cuda") for gpu in Gpu.started() if gpu]

    def queue(self, device: Device) -> Gpu:
        return Gpu.get(device.code)

    def current(self) -> Device:
        return Device(_core.get_gpu(), "cuda")

    def select(self, device: Device, *, in_array_library: bool = False) -> None:
        _core.set_gpu(device.code)
        if in_array_library and (cupy := sys.modules.get("cupy")):
            cupy.cuda.Device(device.code).use()

    def identity(self, device: Device) -> str:
        return f"{Gpu.get(device.code).name}, {_architecture(device)}"

    def hardware(self, device: Device, threads: int) -> Hardware:
        return hardware.describe(Gpu.get(device.code))

    def allocate_bytes(
        self,
        device: Device,
        size: int,
        zeroed: bool = False,
        managed: bool = False,
        for_mpi: bool = False,
    ) -> Allocation:
        allocator = Allocator.MANAGED if managed else Allocator.PLAIN if for_mpi else Allocator.POOL
        block = Allocation(gpu := Gpu.get(device.code), size, allocator)
        if zeroed and not managed:  # managed memory starts as zeros
            gpu.zero(block.address, size)
        return block

    def copy(self, target: Any, source: Any) -> None:
        to, origin, size = strided.address(target), strided.address(source), source.size
        size *= source.dtype.itemsize
        if not isinstance(target, DeviceArray):
            Gpu.get(source.device).download(to, origin, size)
        elif not isinstance(source, DeviceArray):
            Gpu.get(target.device).upload(to, origin, size)
        else:
            Gpu.get(target.device).copy_from(to, Gpu.get(source.device), origin, size)

    def stream(self, device: Device, named: Any) -> tuple[Any, int]:
        gpu = Gpu.get(device.code)
        stream = _core.Stream(gpu) if isinstance(named, str) and named == "new" else named
        if not gpu.owns_stream(handle := interchange.stream_handle(stream)):
            raise DeviceError(
                f"this stream is not on {device.title}; pass device=, or call pk.set_device"
            )
        return stream, handle


BACKEND = CudaBackend()
