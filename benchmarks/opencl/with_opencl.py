"""Builds kernels.cl with PyOpenCL. Each kernel gets the fastest of several sizes of work-group."""

import functools
import timeit
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array
from problems import Arguments
from timing import Call

from pkport.backends.opencl import devices

LINES = (16,), (64,), (256,), (1024,)
PLANES = (8, 8), (16, 16), (32, 32), (64, 4), (64, 1), (256, 1), (1024, 1)
PARTS = 256  # work-items that each take a run of neighbouring items

LEFT_OUT: dict[str, str] = {}

_device = devices.numbered(0)
_context = cl.Context([_device])
_queue = cl.CommandQueue(_context)
_program = cl.Program(_context, Path(__file__).with_name("kernels.cl").read_text()).build()

wait = _queue.finish
to_device = functools.partial(cl.array.to_device, _queue)
to_host = cl.array.Array.get


def bind(kernel: str, arguments: Arguments) -> Call:
    return globals()[kernel](**arguments)


def _bound(name: str, sizes: tuple[int, ...], group: tuple[int, ...], *arguments) -> Call:
    kernel = cl.Kernel(_program, name)
    numbers = {int: np.int64, float: np.float64}
    kernel.set_args(*(numbers[type(x)](x) if type(x) in numbers else x.data for x in arguments))
    whole = tuple(-(-size // step) * step for size, step in zip(sizes, group, strict=True))
    launch = functools.partial(cl.enqueue_nd_range_kernel, _queue, kernel, whole, group)
    launch.arguments = arguments  # a kernel does not keep its buffers alive
    return launch


def _fastest(name: str, sizes: tuple[int, ...], *arguments) -> Call:
    groups = LINES if len(sizes) == 1 else PLANES
    calls = [
        _bound(name, sizes, group, *sizes, *arguments)
        for group in groups
        if np.prod(group) <= _device.max_work_group_size
    ]
    return min(calls, key=lambda call: min(timeit.repeat(lambda: call().wait(), number=1)))


def _in_turn(*calls: Call) -> Call:
    return lambda: [call() for call in calls]


def triad(a, b, c, scalar):
    return _fastest("triad", a.shape, a, b, c, scalar)


def dot(x, y):
    totals = cl.array.empty(_queue, PARTS, np.float64)
    sum_parts = _bound("dot_parts", (PARTS,), (1,), len(x), totals, x, y)

    def run():
        sum_parts()
        return totals.get().sum()

    return run


def stencil(out, u):
    return _fastest("stencil", out.shape[::-1], out, u)


def spmv(y, indptr, indices, data, x):
    return _fastest("spmv", y.shape, y, indptr, indices, data, x)


def black_scholes(call, put, spot, strike, years, rate, volatility):
    return _fastest("black_scholes", call.shape, call, put, spot, strike, years, rate, volatility)


def nbody(ax, ay, az, x, y, z, mass, softening):
    return _fastest("nbody", x.shape, ax, ay, az, x, y, z, mass, softening)


def histogram(counts, samples):
    assert len(counts) == 1024
    clear = functools.partial(cl.enqueue_fill_buffer, _queue, counts.data, b"\0", 0, counts.nbytes)
    return _in_turn(clear, _bound("histogram", (PARTS // 8,), (1,), len(samples), counts, samples))


def prefix_sum(out, x):
    totals = cl.array.empty(_queue, PARTS, np.int64)
    return _in_turn(
        _bound("sum_parts", (PARTS,), (1,), len(x), totals, x),
        _bound("scan_parts", (PARTS,), (1,), len(x), out, totals, x),
    )


def mandelbrot(counts, left, bottom, step, limit):
    return _fastest("mandelbrot", counts.shape[::-1], counts, left, bottom, step, limit)


def transpose(out, a):
    return _fastest("transpose", out.shape[::-1], out, a)


_add = cl.Kernel(_program, "add")


def launch_repeatedly(count, a, b, c):
    """As PyOpenCL's documentation launches a kernel, given the buffers themselves."""
    buffers = a.data, b.data, c.data
    for _ in range(count):
        _add(_queue, (1,), None, *buffers)
