"""CuPy's array code, with `cupy.fuse` wherever a formula would otherwise make temporaries."""

import math
from functools import partial

import cupy
import numpy as np
from cupyx.scipy import sparse, special
from problems import Arguments
from timing import Call

LEFT_OUT = {
    "nbody": "as array code it needs temporaries of n by n",
    "mandelbrot": "array code cannot leave a loop element by element",
}

to_device = cupy.asarray
to_host = cupy.asnumpy

_ADD = cupy.RawKernel(
    """
    extern "C" __global__ void add(double* a, const double* b, const double* c) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      a[i] = b[i] + c[i];
    }
    """,
    "add",
)


def start() -> None:
    # This raises if CuPy cannot reach the GPU, or cannot compile for it.
    cupy.asnumpy(cupy.asarray(np.ones(1)) + 1.0)


def describe() -> str:
    return f"{cupy.__version__}, array code with cupy.fuse"


def bind(kernel: str, arguments: Arguments) -> Call:
    return globals()[kernel](**arguments)


def launch_repeatedly(count: int, a: cupy.ndarray, b: cupy.ndarray, c: cupy.ndarray) -> None:
    for _ in range(count):
        _ADD((1,), (1,), (a, b, c))


@cupy.fuse()
def scaled_sum(b, c, scalar):
    return b + scalar * c


def triad(a, b, c, scalar):
    return lambda: {"a": scaled_sum(b, c, scalar)}


def dot(x, y):
    return lambda: float(cupy.dot(x, y))


@cupy.fuse()
def average(out, above, below, left, right):
    out[...] = 0.25 * (above + below + left + right)


def stencil(out, u):
    return partial(average, out[1:-1, 1:-1], u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:])


def spmv(y, indptr, indices, data, x):
    matrix = sparse.csr_matrix((data, indices, indptr), shape=(len(y), len(x)))
    matrix.sum_duplicates()
    return lambda: {"y": matrix @ x}


def normal_cdf(x):
    return 0.5 + 0.5 * special.erf(x * math.sqrt(0.5))


@cupy.fuse()
def price_options(spot, strike, years, decay, growth, volatility):
    deviation = volatility * cupy.sqrt(years)
    d1 = (cupy.log(spot / strike) + growth * years) / deviation
    discounted = strike * cupy.exp(decay * years)
    price = spot * normal_cdf(d1) - discounted * normal_cdf(d1 - deviation)
    return price, price - spot + discounted


def black_scholes(call, put, spot, strike, years, rate, volatility):
    growth = rate + 0.5 * volatility * volatility

    def run():
        calls, puts = price_options(spot, strike, years, -rate, growth, volatility)
        return {"call": calls, "put": puts}

    return run


def histogram(counts, samples):
    return lambda: {"counts": cupy.histogram(samples, bins=len(counts), range=(0.0, 1.0))[0]}


def prefix_sum(out, x):
    return lambda: {"out": cupy.cumsum(x)}


def transpose(out, a):
    return partial(cupy.copyto, out, a.T)
