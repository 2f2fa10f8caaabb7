"""Loops in the shapes of RAJAPerf's: streams, Livermore loops, stencils and dense algebra."""

import math

import numpy as np

from wide.cases import case, fields, integers, interior, reals, square

MILLION = 1_000_000


@case(MILLION, lambda n: fields("y x", n) | {"a": 1e-3})
def daxpy(i, y, x, a):
    y[i] += a * x[i]


@case(MILLION, lambda n: fields("x1 x2 a c", n) | {"b": 2 * reals(n)})
def quadratic_roots(i, x1, x2, a, b, c):
    s = b[i] * b[i] - 4.0 * a[i] * c[i]
    if s >= 0:
        s = math.sqrt(s)
        x1[i] = (-b[i] - s) / (2.0 * a[i])
        x2[i] = (-b[i] + s) / (2.0 * a[i])
    else:
        x1[i] = 0.0
        x2[i] = 0.0


@case(MILLION, lambda n: fields("x y z", n) | {"u": reals(n + 6), "q": 0.3, "r": 0.2, "t": 0.1})
def equation_of_state(i, x, y, z, u, q, r, t):
    near = u[i + 3] + r * (u[i + 2] + r * u[i + 1])
    far = u[i + 6] + q * (u[i + 5] + q * u[i + 4])
    x[i] = u[i] + r * (z[i] + r * y[i]) + t * (near + t * far)


@case(MILLION, lambda n: fields("w y x u v", n))
def planck(i, w, y, x, u, v):
    y[i] = u[i] / v[i]
    w[i] = x[i] / (math.exp(y[i]) - 1.0)


@case(MILLION, lambda n: {"out": reals(n), "x": reals(n + 16), "taps": reals(16)})
def fir(i, out, x, taps):
    total = 0.0
    for k in range(len(taps)):
        total += taps[k] * x[i + k]
    out[i] = total


@case(MILLION, lambda n: fields("p e volume squeeze", n) | {"cut": 0.9, "most": 1.3})
def pressure(i, p, e, volume, squeeze, cut, most):
    p[i] = (squeeze[i] + 1.0) * e[i] / 1.5
    if abs(p[i]) < cut:
        p[i] = 0.0
    if volume[i] >= most:
        p[i] = 0.0
    if p[i] < 0.1:
        p[i] = 0.1


@case(4 * MILLION, lambda n: {"h": 1 / n})
def trapezoid(i, acc, h):
    x = (i + 0.5) * h
    acc += h / math.sqrt((x - 0.3) * (x - 0.3) + 0.25)


@case(2 * MILLION, lambda n: fields("new old", n))
def largest_change(i, acc, new, old):
    acc = max(acc, abs(new[i] - old[i]))


@case(1000, lambda n: fields("new u", n, n), interior(2))
def jacobi(i, j, new, u):
    new[i, j] = 0.2 * (u[i, j] + u[i, j - 1] + u[i, j + 1] + u[i - 1, j] + u[i + 1, j])


@case(200, lambda n: fields("new u", n, n, n), interior(3))
def heat_3d(i, j, k, new, u):
    across = u[i + 1, j, k] + u[i - 1, j, k] + u[i, j + 1, k] + u[i, j - 1, k]
    new[i, j, k] = 0.25 * u[i, j, k] + 0.125 * (across + u[i, j, k + 1] + u[i, j, k - 1])


@case(100, lambda n: fields("new u", n, n, n) | {"w": reals(3, 3, 3)}, interior(3))
def stencil_27(i, j, k, new, u, w):
    total = 0.0
    for a in range(3):
        for b in range(3):
            for c in range(3):
                total += w[a, b, c] * u[i + a - 1, j + b - 1, k + c - 1]
    new[i, j, k] = total


@case(
    160,
    lambda n: fields("new u old speed", n, n, n, dtype=np.float32) | {"c": np.float32(reals(5))},
    interior(3, 4),
    1e-5,
)
def acoustic_wave(i, j, k, new, u, old, speed, c):
    curvature = c[0] * u[i, j, k]
    for r in range(1, 5):
        across = u[i + r, j, k] + u[i - r, j, k] + u[i, j + r, k] + u[i, j - r, k]
        curvature += c[r] * (across + u[i, j, k + r] + u[i, j, k - r])
    new[i, j, k] = u[i, j, k] + u[i, j, k] - old[i, j, k] + speed[i, j, k] * curvature


@case(1000, lambda n: fields("hz ex ey", n, n), lambda n: [n - 1, n - 1])
def yee_update(i, j, hz, ex, ey):
    hz[i, j] -= 0.7 * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


@case(1500, lambda n: {"out": reals(n), "a": reals(n, n)})
def row_sums(i, out, a):
    total = 0.0
    for j in range(a.shape[1]):
        total += a[i, j]
    out[i] = total


@case(1500, lambda n: {"out": reals(n), "a": reals(n, n)})
def column_sums(j, out, a):
    total = 0.0
    for i in range(a.shape[0]):
        total += a[i, j]
    out[j] = total


@case(1000, lambda n: fields("y x", n) | fields("a b", n, n))
def two_products(i, y, a, b, x):
    first, second = 0.0, 0.0
    for j in range(len(x)):
        first += a[i, j] * x[j]
        second += b[i, j] * x[j]
    y[i] = 1.5 * first + 1.2 * second


@case(300, lambda n: fields("c a b", n, n), square)
def matrix_product(i, j, c, a, b):
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total


@case(300, lambda n: fields("c a b", n, n))
def product_by_rows(i, c, a, b):
    for j in range(c.shape[1]):
        c[i, j] = 0.0
    for k in range(a.shape[1]):
        for j in range(c.shape[1]):
            c[i, j] += a[i, k] * b[k, j]


@case(400, lambda n: fields("c a", n, n))
def covariance(i, c, a):
    for j in range(i + 1):
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * a[j, k]
        c[i, j] = total


@case(
    200,
    lambda n: {"phi": reals(n, 32, 25), "ell": reals(25, 64), "psi": reals(n, 32, 64)},
    lambda n: [n, 32, 25],
)
def moments(z, g, m, phi, ell, psi):
    for d in range(ell.shape[1]):
        phi[z, g, m] += ell[m, d] * psi[z, g, d]


@case(1000, lambda n: fields("new paths", n, n) | {"k": n // 2}, square)
def shortest_paths(i, j, new, paths, k):
    new[i, j] = min(paths[i, j], paths[i, k] + paths[k, j])


@case(700, lambda n: fields("x work d", n, n) | {"r": 0.4})
def tridiagonal_rows(i, x, work, d, r):
    n = x.shape[1]
    work[i, 0] = -r / (1 + 2 * r)
    x[i, 0] = d[i, 0] / (1 + 2 * r)
    for j in range(1, n):
        pivot = 1 + 2 * r + r * work[i, j - 1]
        work[i, j] = -r / pivot
        x[i, j] = (d[i, j] + r * x[i, j - 1]) / pivot
    for j in range(n - 2, -1, -1):
        x[i, j] -= work[i, j] * x[i, j + 1]


@case(700, lambda n: fields("x work d", n, n) | {"r": 0.4})
def tridiagonal_columns(j, x, work, d, r):
    n = x.shape[0]
    work[0, j] = -r / (1 + 2 * r)
    x[0, j] = d[0, j] / (1 + 2 * r)
    for i in range(1, n):
        pivot = 1 + 2 * r + r * work[i - 1, j]
        work[i, j] = -r / pivot
        x[i, j] = (d[i, j] + r * x[i - 1, j]) / pivot
    for i in range(n - 2, -1, -1):
        x[i, j] -= work[i, j] * x[i + 1, j]


@case(
    500_000,
    lambda n: {"zones": reals(n), "nodes": reals(n), "corners": integers(n, n, 8, dtype=np.int32)},
)
def nodes_to_zones(i, zones, nodes, corners):
    total = 0.0
    for k in range(8):
        total += nodes[corners[i, k]]
    zones[i] = 0.125 * total
