"""Plain CUDA C++: compiles kernels.cu with NVRTC, and launches it through the driver."""

import ctypes
import functools
from pathlib import Path

import numpy as np
from cuda.bindings import nvrtc
from problems import Arguments
from timing import Call

from gpu import driver
from gpu.driver import Buffer

SOURCE = Path(__file__).with_name("kernels.cu")
# The last two change no instruction. The simulated GPU needs them: it reads the PTX that comes with
# line information, and lacks the private entry points that NVRTC's cache calls.
FLAGS = ["--std=c++17", "--fmad=true", "--generate-line-info", "--no-cache"]
# As in kernels.cu.
THREADS, ROW_LANES, SCAN_TILE, TILE = 256, 4, 1024, 32

LEFT_OUT: dict[str, str] = {}

to_device = Buffer.from_host
to_host = Buffer.to_host


def start() -> None:
    _module()


def describe() -> str:
    _, major, minor = nvrtc.nvrtcVersion()
    return f"CUDA C++ by NVRTC {major}.{minor}, {' '.join(FLAGS)}"


def bind(kernel: str, arguments: Arguments) -> Call:
    return globals()[kernel](**arguments)


@functools.cache
def _module() -> ctypes.c_void_p:
    flags = [flag.encode() for flag in (f"--gpu-architecture={driver.architecture()}", *FLAGS)]
    _, program = nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC could not compile {SOURCE.name}:\n{log.decode()}")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return driver.load_module(bytes(cubin))


def _kernel(name: str) -> driver.Kernel:
    return driver.Kernel(_module(), name)


def _pieces(total: int, size: int) -> int:
    return -(-total // size)


def _over_line(name: str, threads: int, *arguments: driver.Argument, block: int = THREADS) -> Call:
    return _kernel(name).bind((_pieces(threads, block),), (block,), *arguments)


def _over_plane(name: str, block: tuple[int, int], out: Buffer, *others: driver.Argument) -> Call:
    rows, columns = out.shape
    grid = _pieces(columns, block[0]), _pieces(rows, block[1])
    return _kernel(name).bind(grid, block, rows, columns, out, *others)


def triad(a, b, c, scalar):
    return _over_line("triad", len(a), len(a), a, b, c, scalar)


def dot(x, y):
    kernel = _kernel("dot_blocks")
    blocks = kernel.resident_blocks(THREADS)
    totals = Buffer((blocks,), np.float64)
    result, address = driver.mapped_double()
    sum_blocks = kernel.bind((blocks,), (THREADS,), len(x), totals, x, y)
    finish = _over_line("dot_finish", THREADS, blocks, address, totals)

    def run():
        sum_blocks()
        finish()
        driver.synchronize()
        return result.value

    return run


def stencil(out, u):
    return _over_plane("stencil", (64, 4), out, u)


def spmv(y, indptr, indices, data, x):
    return _over_line("spmv", len(y) * ROW_LANES, len(y), y, indptr, indices, data, x)


def black_scholes(call, put, spot, strike, years, rate, volatility):
    n = len(call)
    return _over_line("black_scholes", n, n, call, put, spot, strike, years, rate, volatility)


def nbody(ax, ay, az, x, y, z, mass, softening):
    # There are few bodies, and small blocks share them more evenly among the multiprocessors.
    return _over_line("nbody", len(x), len(x), ax, ay, az, x, y, z, mass, softening, block=128)


def histogram(counts, samples):
    kernel, bins = _kernel("histogram"), len(counts)
    grid = (kernel.resident_blocks(THREADS),)
    count = kernel.bind(grid, (THREADS,), bins, len(samples), counts, samples, shared=4 * bins)

    def run():
        counts.zero()
        count()

    return run


def prefix_sum(out, x):
    n, scan = len(x), _kernel("scan_shares")
    share = SCAN_TILE * _pieces(n, SCAN_TILE * scan.resident_blocks(THREADS))
    grid = (_pieces(n, share),)
    totals = Buffer(grid, np.int64)
    sum_shares = _kernel("sum_shares").bind(grid, (THREADS,), n, share, totals, x)
    scan_shares = scan.bind(grid, (THREADS,), n, share, out, totals, x)

    def run():
        sum_shares()
        scan_shares()

    return run


def mandelbrot(counts, left, bottom, step, limit):
    # The points of a compact warp escape at more nearly the same time than those of a row.
    return _over_plane("mandelbrot", (8, 16), counts, left, bottom, step, limit)


def transpose(out, a):
    rows, columns = out.shape
    grid = _pieces(columns, TILE), _pieces(rows, TILE)
    return _kernel("transpose").bind(grid, (TILE, THREADS // TILE), rows, columns, out, a)
