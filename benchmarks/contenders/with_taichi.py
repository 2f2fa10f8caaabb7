"""Taichi on the CPU in float64, with its defaults of fast-math and no index checks.

On the CPU, Taichi works on NumPy arrays in place. Regular grids use a loop over rows with a serial
loop inside, which measured about twice as fast as one loop over `i, j`.
"""

import math
import os

import numpy as np
import taichi as ti

# See `erf` below.
TOLERANCES = {"black_scholes": 1e-6}

Vector = ti.types.ndarray(ndim=1)
Matrix = ti.types.ndarray(ndim=2)


def start(threads: int) -> None:
    # Otherwise Taichi asks its makers' server about new versions, on a thread of its own.
    os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
    ti.init(arch=ti.cpu, default_fp=ti.f64, cpu_max_num_threads=threads, offline_cache=False)


def describe() -> str:
    version = ".".join(map(str, ti.__version__))
    return f"{version}, {ti.cfg.cpu_max_num_threads} threads, fast-math, a 7-digit erf"


@ti.kernel
def triad(a: Vector, b: Vector, c: Vector, scalar: float):
    for i in range(a.shape[0]):
        a[i] = b[i] + scalar * c[i]


@ti.kernel
def dot(x: Vector, y: Vector) -> float:
    total = 0.0
    for i in range(x.shape[0]):
        total += x[i] * y[i]
    return total


@ti.kernel
def stencil(out: Matrix, u: Matrix):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@ti.kernel
def spmv(y: Vector, indptr: Vector, indices: Vector, data: Vector, x: Vector):
    for i in range(y.shape[0]):
        total = 0.0
        for k in range(indptr[i], indptr[i + 1]):
            total += data[k] * x[indices[k]]
        y[i] = total


@ti.func
def erf(x):
    # Taichi has no erf, so its users write Abramowitz and Stegun's 7.1.26. That is good to only
    # 1.5e-7, which is less work than the other contenders do.
    t = 1.0 / (1.0 + 0.3275911 * abs(x))
    series = 1.421413741 + t * (-1.453152027 + t * 1.061405429)
    series = t * (0.254829592 + t * (-0.284496736 + t * series))
    magnitude = 1.0 - series * ti.exp(-x * x)
    return ti.select(x < 0.0, -magnitude, magnitude)


@ti.func
def normal_cdf(x):
    return 0.5 + 0.5 * erf(x * ti.static(math.sqrt(0.5)))


@ti.kernel
def black_scholes(
    call: Vector,
    put: Vector,
    spot: Vector,
    strike: Vector,
    years: Vector,
    rate: float,
    volatility: float,
):
    for i in range(call.shape[0]):
        deviation = volatility * ti.sqrt(years[i])
        drift = (rate + 0.5 * volatility * volatility) * years[i]
        d1 = (ti.log(spot[i] / strike[i]) + drift) / deviation
        discounted = strike[i] * ti.exp(-rate * years[i])
        price = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - deviation)
        call[i] = price
        put[i] = price - spot[i] + discounted


@ti.kernel
def nbody(
    ax: Vector,
    ay: Vector,
    az: Vector,
    x: Vector,
    y: Vector,
    z: Vector,
    mass: Vector,
    softening: float,
):
    for i in range(x.shape[0]):
        sum_x, sum_y, sum_z = 0.0, 0.0, 0.0
        for j in range(x.shape[0]):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            squared = dx * dx + dy * dy + dz * dz + softening
            weight = mass[j] / (squared * ti.sqrt(squared))
            sum_x += weight * dx
            sum_y += weight * dy
            sum_z += weight * dz
        ax[i] = sum_x
        ay[i] = sum_y
        az[i] = sum_z


@ti.kernel
def histogram(counts: Vector, samples: Vector):
    for k in range(counts.shape[0]):
        counts[k] = 0
    for i in range(samples.shape[0]):
        ti.atomic_add(counts[int(samples[i] * counts.shape[0])], 1)


SCAN_BLOCK = 4096


@ti.kernel
def scan_blocks(out: Vector, x: Vector, offsets: Vector):
    for block in range(offsets.shape[0]):
        total = ti.i64(0)
        for i in range(block * SCAN_BLOCK, min((block + 1) * SCAN_BLOCK, x.shape[0])):
            total += x[i]
        offsets[block] = total
    before = ti.i64(0)
    ti.loop_config(serialize=True)
    for block in range(offsets.shape[0]):
        total = offsets[block]
        offsets[block] = before
        before += total
    for block in range(offsets.shape[0]):
        running = offsets[block]
        for i in range(block * SCAN_BLOCK, min((block + 1) * SCAN_BLOCK, x.shape[0])):
            running += x[i]
            out[i] = running


def prefix_sum(out, x):
    # Taichi's PrefixSumExecutor takes only int32 on a GPU, so a CPU scan is written by hand.
    scan_blocks(out, x, np.empty(math.ceil(len(x) / SCAN_BLOCK), x.dtype))


@ti.kernel
def mandelbrot(counts: Matrix, left: float, bottom: float, step: float, limit: int):
    for i, j in counts:
        cx, cy = left + j * step, bottom + i * step
        x, y = 0.0, 0.0
        count = 0
        while count < limit and x * x + y * y <= 4.0:
            x, y = x * x - y * y + cx, 2.0 * x * y + cy
            count += 1
        counts[i, j] = count


@ti.kernel
def transpose(out: Matrix, a: Matrix):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[j, i]
