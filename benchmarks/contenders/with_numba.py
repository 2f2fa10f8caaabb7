"""Numba, with `parallel=True` and its default of no index checks."""

import math

import numba
import numpy as np
from numba import prange

# Numba's performance guide advises fastmath, without which no sum is vectorised. It changes only
# the code that Numba generates, not the process's floating-point mode.
parallel = numba.njit(parallel=True, fastmath=True, error_model="numpy")


def start(threads: int) -> None:
    numba.set_num_threads(threads)


def describe() -> str:
    return (
        f"{numba.__version__}, {numba.get_num_threads()} threads, "
        f"threading layer {numba.threading_layer()}, fastmath, "
        f"{'with' if numba.config.USING_SVML else 'no'} SVML"
    )


@parallel
def add(a, b, c):
    for i in prange(len(a)):
        a[i] = b[i] + c[i]


def launch_repeatedly(count: int, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    for _ in range(count):
        add(a, b, c)


@parallel
def triad(a, b, c, scalar):
    for i in prange(len(a)):
        a[i] = b[i] + scalar * c[i]


@parallel
def dot(x, y):
    total = 0.0
    for i in prange(len(x)):
        total += x[i] * y[i]
    return total


@parallel
def stencil(out, u):
    rows, columns = u.shape
    for i in prange(1, rows - 1):
        for j in range(1, columns - 1):
            out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@parallel
def spmv(y, indptr, indices, data, x):
    # Unsigned indexes spare each access Numba's handling of negative ones.
    for i in prange(len(y)):
        total = 0.0
        for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            total += data[k] * x[np.uint32(indices[k])]
        y[i] = total


@numba.njit(fastmath=True)
def normal_cdf(x):
    return 0.5 + 0.5 * math.erf(x * math.sqrt(0.5))


@parallel
def black_scholes(call, put, spot, strike, years, rate, volatility):
    for i in prange(len(call)):
        deviation = volatility * math.sqrt(years[i])
        drift = (rate + 0.5 * volatility * volatility) * years[i]
        d1 = (math.log(spot[i] / strike[i]) + drift) / deviation
        discounted = strike[i] * math.exp(-rate * years[i])
        price = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - deviation)
        call[i] = price
        put[i] = price - spot[i] + discounted


@parallel
def nbody(ax, ay, az, x, y, z, mass, softening):
    for i in prange(len(x)):
        sum_x, sum_y, sum_z = 0.0, 0.0, 0.0
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            squared = dx * dx + dy * dy + dz * dz + softening
            weight = mass[j] / (squared * math.sqrt(squared))
            sum_x += weight * dx
            sum_y += weight * dy
            sum_z += weight * dz
        ax[i] = sum_x
        ay[i] = sum_y
        az[i] = sum_z


@parallel
def histogram(counts, samples):
    # Numba has no atomics on a CPU, so its users give each thread its own bins and add them up.
    n, bins, threads = len(samples), len(counts), numba.get_num_threads()
    private = np.zeros((threads, bins), counts.dtype)
    for thread in prange(threads):
        for sample in samples[n * thread // threads : n * (thread + 1) // threads]:
            private[thread, int(sample * bins)] += 1
    for k in range(bins):
        counts[k] = 0
        for thread in range(threads):
            counts[k] += private[thread, k]


@parallel
def prefix_sum(out, x):
    # Numba's np.cumsum is serial, so a parallel scan is written by hand in two passes.
    n, threads = len(x), numba.get_num_threads()
    totals = np.empty(threads, x.dtype)
    for thread in prange(threads):
        share = x[n * thread // threads : n * (thread + 1) // threads]
        total = 0
        for i in range(len(share)):
            total += share[i]
        totals[thread] = total
    offsets = np.cumsum(totals)
    for thread in prange(threads):
        begin, end = n * thread // threads, n * (thread + 1) // threads
        share, results = x[begin:end], out[begin:end]
        running = offsets[thread] - totals[thread]
        for i in range(len(share)):
            running += share[i]
            results[i] = running


@parallel
def mandelbrot(counts, left, bottom, step, limit):
    # prange gives each thread one block, and rows are uneven, so the rows are dealt out in turn.
    rows, columns = counts.shape
    threads = numba.get_num_threads()
    for thread in prange(threads):
        for i in range(thread, rows, threads):
            for j in range(columns):
                cx, cy = left + j * step, bottom + i * step
                x, y = 0.0, 0.0
                count = 0
                while count < limit and x * x + y * y <= 4.0:
                    x, y = x * x - y * y + cx, 2.0 * x * y + cy
                    count += 1
                counts[i, j] = count


@parallel
def transpose(out, a):
    rows, columns = out.shape
    for i in prange(rows):
        for j in range(columns):
            out[i, j] = a[j, i]
