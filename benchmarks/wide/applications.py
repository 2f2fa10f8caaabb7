"""Kernels in the shapes of Rodinia's, and of particle codes."""

import math

import numpy as np

from wide.cases import case, fields, integers, interior, reals, square


@case(1000, lambda n: fields("new t power", n, n, dtype=np.float32) | {"n": n}, square, 1e-5)
def chip_temperature(i, j, new, t, power, n):
    north, south = t[max(i - 1, 0), j], t[min(i + 1, n - 1), j]
    west, east = t[i, max(j - 1, 0)], t[i, min(j + 1, n - 1)]
    flow = (north + south - 2 * t[i, j]) * 0.1 + (west + east - 2 * t[i, j]) * 0.1
    new[i, j] = t[i, j] + 0.3 * (power[i, j] + flow + (80 - t[i, j]) * 0.01)


@case(700, lambda n: fields("c image", n, n) | {"q0": 0.05}, interior(2))
def speckle_diffusion(i, j, c, image, q0):
    centre = image[i, j]
    dn, ds = image[i - 1, j] - centre, image[i + 1, j] - centre
    dw, de = image[i, j - 1] - centre, image[i, j + 1] - centre
    gradient = (dn * dn + ds * ds + dw * dw + de * de) / (centre * centre)
    laplacian = (dn + ds + dw + de) / centre
    q = (0.5 * gradient - laplacian * laplacian / 16) / (1 + 0.25 * laplacian) ** 2
    value = 1 / (1 + (q - q0) / (q0 * (1 + q0)))
    if value < 0:
        value = 0.0
    elif value > 1:
        value = 1.0
    c[i, j] = value


def _clusters(n, features, centres):
    points = {"points": reals(n, features), "centres": reals(centres, features)}
    return {"labels": integers(2, n)} | points


@case(20_000, lambda n: _clusters(n, 32, 16))
def nearest_centre(i, labels, points, centres):
    best, least = 0, np.inf
    for c in range(centres.shape[0]):
        distance = 0.0
        for f in range(points.shape[1]):
            distance += (points[i, f] - centres[c, f]) ** 2
        if distance < least:
            best, least = c, distance
    labels[i] = best


@case(100_000, lambda n: _clusters(n, 3, 24))
def nearest_centre_3d(i, labels, points, centres):
    least = 1e300
    for c in range(len(centres)):
        distance = 0.0
        for f in range(3):
            d = points[i, f] - centres[c, f]
            distance += d * d
        if distance < least:
            least = distance
            labels[i] = c


@case(2_000_000, lambda n: {k: integers(10, n, dtype=np.int32) for k in ("new", "old", "wall")})
def path_costs(i, new, old, wall):
    least = old[i]
    if i > 0:
        least = min(least, old[i - 1])
    if i < len(old) - 1:
        least = min(least, old[i + 1])
    new[i] = wall[i] + least


@case(
    2000,
    lambda n: (
        {"scores": integers(2, n), "row": integers(2, n, 41)}
        | {k: integers(4, n, 40, dtype=np.uint8) for k in "ab"}
    ),
)
def edit_distance(p, scores, row, a, b):
    m = b.shape[1]
    for j in range(m + 1):
        row[p, j] = j
    for i in range(a.shape[1]):
        diagonal = row[p, 0]
        row[p, 0] = i + 1
        for j in range(m):
            replaced = diagonal + (0 if a[p, i] == b[p, j] else 1)
            diagonal = row[p, j + 1]
            row[p, j + 1] = min(replaced, diagonal + 1, row[p, j] + 1)
    scores[p] = row[p, m]


@case(
    1024,
    lambda n: fields("out x bias", n, dtype=np.float32) | {"w": np.float32(reals(n, n) - 1)},
    tolerance=1e-4,
)
def dense_layer(j, out, w, x, bias):
    total = bias[j]
    for k in range(len(x)):
        total += w[j, k] * x[k]
    out[j] = 1 / (1 + math.exp(-total))


@case(1000, lambda n: {"a": reals(n, n), "pivot_row": reals(n), "factor": 1e-6 * reals(n), "k": 5})
def eliminate(i, a, pivot_row, factor, k):
    for j in range(k, a.shape[1]):
        a[i, j] -= factor[i] * pivot_row[j]


@case(
    200_000,
    lambda n: {"picks": integers(2, n), "u": reals(n), "cdf": np.sort(reals(n))},
)
def resample(i, picks, u, cdf):
    low, high = 0, len(cdf)
    while low < high:
        middle = (low + high) // 2
        if cdf[middle] < u[i]:
            low = middle + 1
        else:
            high = middle
    picks[i] = low


@case(
    100_000,
    lambda n: (
        {"flux": reals(n, 4), "state": reals(n, 4), "normals": reals(n, 4, 2)}
        | {"neighbours": np.int32((np.arange(n)[:, None] + integers(200, n, 4)) % n)}
    ),
)
def cell_fluxes(i, flux, state, normals, neighbours):
    mass, push_x, push_y, energy = 0.0, 0.0, 0.0, 0.0
    for face in range(4):
        j = neighbours[i, face]
        nx, ny = normals[i, face, 0], normals[i, face, 1]
        u, v = state[j, 1] / state[j, 0], state[j, 2] / state[j, 0]
        p = 0.4 * (state[j, 3] - 0.5 * state[j, 0] * (u * u + v * v))
        speed = math.sqrt(abs(1.4 * p / state[j, 0])) + math.sqrt(u * u + v * v)
        along = u * nx + v * ny
        mass += state[j, 0] * along + speed * (state[i, 0] - state[j, 0])
        push_x += state[j, 1] * along + p * nx + speed * (state[i, 1] - state[j, 1])
        push_y += state[j, 2] * along + p * ny + speed * (state[i, 2] - state[j, 2])
        energy += (state[j, 3] + p) * along + speed * (state[i, 3] - state[j, 3])
    flux[i, 0], flux[i, 1], flux[i, 2], flux[i, 3] = mass, push_x, push_y, energy


@case(2000, lambda n: {"x": reals(n, 3), "q": reals(n)})
def coulomb_pairs(i, acc, x, q):
    for j in range(i + 1, len(q)):
        dx, dy, dz = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
        acc += q[i] * q[j] / math.sqrt(dx * dx + dy * dy + dz * dz)


@case(1500, lambda n: {"energy": reals(n), "x": 20 * reals(n, 3)})
def lennard_jones(i, energy, x):
    total = 0.0
    for j in range(len(x)):
        if j != i:
            squared = 0.0
            for d in range(3):
                squared += (x[i, d] - x[j, d]) ** 2
            r = math.sqrt(squared)
            total += 4 * ((1 / r) ** 12 - (1 / r) ** 6)
    energy[i] = total


@case(3000, lambda n: {"counts": integers(2, n), "x": reals(n, 3), "reach": 0.01})
def close_pairs(i, counts, x, reach):
    count = 0
    for j in range(i):
        squared = 0.0
        for d in range(x.shape[1]):
            squared += (x[i, d] - x[j, d]) ** 2
        if squared < reach:
            count += 1
    counts[i] = count


@case(300_000, lambda n: fields("x v f", n, 3) | {"mass": reals(n), "dt": 1e-4})
def verlet(i, x, v, f, mass, dt):
    for d in range(3):
        v[i, d] += dt * f[i, d] / mass[i]
        x[i, d] += dt * v[i, d]


@case(300_000, lambda n: fields("x v", n, 3) | {"dt": 1e-4}, lambda n: [n, 3])
def drift(i, d, x, v, dt):
    x[i, d] += dt * v[i, d]


@case(300_000, lambda n: fields("x v", n, 2) | {"dt": 0.1})
def bounce(i, x, v, dt):
    for d in range(x.shape[1]):
        x[i, d] += dt * v[i, d]
        if x[i, d] < 0 or x[i, d] > 2:
            v[i, d] = -v[i, d]


@case(300_000, lambda n: fields("unit v", n, 3))
def normalise(i, unit, v):
    length = math.sqrt(v[i, 0] ** 2 + v[i, 1] ** 2 + v[i, 2] ** 2)
    for d in range(3):
        unit[i, d] = v[i, d] / length


@case(
    50_000,
    lambda n: {"x": reals(n, 4), "a": reals(n, 4, 4) + 5 * np.eye(4), "b": reals(n, 4)},
)
def solve_4x4(i, x, a, b):
    m = np.empty((4, 5))
    for r in range(4):
        for c in range(4):
            m[r, c] = a[i, r, c]
        m[r, 4] = b[i, r]
    for k in range(4):
        for r in range(k + 1, 4):
            factor = m[r, k] / m[k, k]
            for c in range(k, 5):
                m[r, c] -= factor * m[k, c]
    for r in range(3, -1, -1):
        total = m[r, 4]
        for c in range(r + 1, 4):
            total -= m[r, c] * x[i, c]
        x[i, r] = total / m[r, r]


@case(500_000, lambda n: fields("out x y", n) | {"grid": reals(256, 256)})
def bilinear(i, out, x, y, grid):
    u, v = x[i] * 160, y[i] * 160
    a, b = int(u), int(v)
    s, t = u - a, v - b
    low = (1 - t) * grid[a, b] + t * grid[a, b + 1]
    high = (1 - t) * grid[a + 1, b] + t * grid[a + 1, b + 1]
    out[i] = (1 - s) * low + s * high


@case(1000, lambda n: {"prices": reals(n), "strike": 100 * reals(n), "steps": 100})
def binomial_option(i, prices, strike, steps):
    values = np.empty(steps + 1)
    spot = 100 * 1.02**-steps
    for k in range(steps + 1):
        values[k] = max(spot - strike[i], 0.0)
        spot *= 1.02 * 1.02
    for step in range(steps, 0, -1):
        for k in range(step):
            values[k] = 0.4995 * values[k] + 0.5 * values[k + 1]
    prices[i] = values[0]
