"""pkport, with its default settings: index checks on, and no fast-math."""

import math

import numpy as np

import pkport as pk
from pkport.config import settings


def start(threads: int) -> None:
    pk.set_default_space(pk.OpenMP)
    pk.set_num_threads(threads)


def describe() -> str:
    compiler = settings.compiler or "the default compiler"
    return (
        f"{getattr(pk, '__version__', 'unversioned')}, {pk.get_num_threads()} threads, {compiler}"
    )


@pk.workunit
def add_item(i, a, b, c):
    a[i] = b[i] + c[i]


def launch_repeatedly(count: int, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    for _ in range(count):
        pk.parallel_for(1, add_item, a=a, b=b, c=c)


@pk.workunit
def triad_item(i, a, b, c, scalar):
    a[i] = b[i] + scalar * c[i]


def triad(a, b, c, scalar):
    pk.parallel_for(len(a), triad_item, a=a, b=b, c=c, scalar=scalar)


@pk.workunit
def dot_item(i, acc, x, y):
    acc += x[i] * y[i]


def dot(x, y):
    return pk.parallel_reduce(len(x), dot_item, x=x, y=y)


@pk.workunit
def stencil_point(i, j, out, u):
    out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def stencil(out, u):
    rows, columns = u.shape
    pk.parallel_for(pk.MDRangePolicy([1, 1], [rows - 1, columns - 1]), stencil_point, out=out, u=u)


@pk.workunit
def spmv_row(i, y, indptr, indices, data, x):
    total = 0.0
    for k in range(indptr[i], indptr[i + 1]):
        total += data[k] * x[indices[k]]
    y[i] = total


def spmv(y, indptr, indices, data, x):
    pk.parallel_for(len(y), spmv_row, y=y, indptr=indptr, indices=indices, data=data, x=x)


@pk.function
def normal_cdf(x):
    return 0.5 + 0.5 * math.erf(x * math.sqrt(0.5))


@pk.workunit
def price_option(i, call, put, spot, strike, years, rate, volatility):
    deviation = volatility * math.sqrt(years[i])
    drift = (rate + 0.5 * volatility * volatility) * years[i]
    d1 = (math.log(spot[i] / strike[i]) + drift) / deviation
    discounted = strike[i] * math.exp(-rate * years[i])
    price = spot[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - deviation)
    call[i] = price
    put[i] = price - spot[i] + discounted


def black_scholes(call, put, spot, strike, years, rate, volatility):
    pk.parallel_for(
        len(call),
        price_option,
        call=call,
        put=put,
        spot=spot,
        strike=strike,
        years=years,
        rate=rate,
        volatility=volatility,
    )


@pk.workunit
def accelerate_body(i, ax, ay, az, x, y, z, mass, softening):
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


def nbody(ax, ay, az, x, y, z, mass, softening):
    pk.parallel_for(
        len(x), accelerate_body, ax=ax, ay=ay, az=az, x=x, y=y, z=z, mass=mass, softening=softening
    )


@pk.workunit
def count_sample(i, counts, samples):
    k = int(samples[i] * len(counts))
    pk.atomic_add(counts, [k], 1)


def histogram(counts, samples):
    counts[:] = 0
    pk.parallel_for(len(samples), count_sample, counts=counts, samples=samples)


@pk.workunit
def running_total(i, acc, final, out, x):
    acc += x[i]
    if final:
        out[i] = acc


def prefix_sum(out, x):
    pk.parallel_scan(len(x), running_total, out=out, x=x)


@pk.workunit
def escape_time(i, j, counts, left, bottom, step, limit):
    cx, cy = left + j * step, bottom + i * step
    x, y = 0.0, 0.0
    count = 0
    while count < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        count += 1
    counts[i, j] = count


def mandelbrot(counts, left, bottom, step, limit):
    box = pk.MDRangePolicy([0, 0], list(counts.shape))
    pk.parallel_for(
        box, escape_time, counts=counts, left=left, bottom=bottom, step=step, limit=limit
    )


@pk.workunit
def transpose_item(i, j, out, a):
    out[i, j] = a[j, i]


def transpose(out, a):
    pk.parallel_for(pk.MDRangePolicy([0, 0], list(out.shape)), transpose_item, out=out, a=a)


@pk.workunit(contract=True)
def matmul_item(i, j, c, a, b):
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total


def matmul_launch(c, a, b):
    box = pk.MDRangePolicy([0, 0], list(c.shape))
    return pk.prepare(pk.parallel_for, box, matmul_item, c=c, a=a, b=b)


@pk.workunit
def bilinear_row(team, acc, y, a, x):
    i = team.league_rank()

    def add_product(j, total):
        total += a[i, j] * x[j]

    row = pk.parallel_reduce(pk.TeamThreadRange(team, len(x)), add_product)

    def add_row():
        nonlocal acc
        acc += y[i] * row

    pk.single(pk.PerTeam(team), add_row)


def bilinear_form(y, a, x):
    return pk.parallel_reduce(pk.TeamPolicy(len(y), pk.AUTO), bilinear_row, y=y, a=a, x=x)
