"""What a GPU's driver says of it, and the peak rates that follow."""

from __future__ import annotations

from pkport._core import Gpu
from pkport.backends.cuda import driver
from pkport.backends.hardware import Hardware, Peak, peak_flops, unknown_flops

# The driver's CUdevice_attribute. Clocks are in kHz.
_CLOCK, _MULTIPROCESSORS, _MEMORY_CLOCK, _BUS_BITS, _L2_BYTES = 13, 16, 36, 37, 38

# By compute capability: the float32 and float64 multiply-adds of one multiprocessor in a cycle.
_GPU_UNITS = {
    70: (64, 32),
    75: (64, 2),
    80: (64, 32),
    86: (128, 2),
    89: (128, 2),
    90: (128, 64),
    100: (128, 64),
    120: (128, 2),
}


def describe(gpu: Gpu) -> Hardware:
    clock, count, memory_clock, bus, cache = (
        driver.attribute(gpu.number, which)
        for which in (_CLOCK, _MULTIPROCESSORS, _MEMORY_CLOCK, _BUS_BITS, _L2_BYTES)
    )
    bandwidth = Peak(None, "the driver does not tell the memory's clock and bus width")
    if memory_clock and bus:
        basis = f"{bus} bits x 2 transfers a cycle x {memory_clock / 1e6:g} GHz"
        bandwidth = Peak(bus / 8 * 2 * memory_clock * 1e3, basis)
    if not (clock and count):
        flops = unknown_flops("the driver does not tell the clock")
    elif units := _GPU_UNITS.get(gpu.architecture):
        flops = peak_flops(count, "multiprocessor", units, clock * 1e3)
    else:
        flops = unknown_flops(f"the arithmetic units of sm_{gpu.architecture} are not on record")
    return Hardware(f"{gpu.name} (sm_{gpu.architecture})", cache, bandwidth, flops)
