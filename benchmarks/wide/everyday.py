"""Kernels of the kind that people write in Numba: images, signals, statistics and integers."""

import math

import numpy as np

from wide.cases import case, fields, integers, interior, reals, square


def _pixels(*shape):
    return integers(256, *shape, dtype=np.uint8)


@case(1000, lambda n: {"grey": _pixels(n, n), "rgb": _pixels(n, n, 3)}, square, 0.005)
def greyscale(i, j, grey, rgb):
    grey[i, j] = 0.299 * rgb[i, j, 0] + 0.587 * rgb[i, j, 1] + 0.114 * rgb[i, j, 2]


@case(700, lambda n: {"out": _pixels(n, n, 3), "rgb": _pixels(n, n, 3)}, interior(2))
def box_blur(i, j, out, rgb):
    for c in range(3):
        total = 0
        for a in range(-1, 2):
            for b in range(-1, 2):
                total += rgb[i + a, j + b, c]
        out[i, j, c] = total // 9


@case(
    500,
    lambda n: fields("out rgb", n, n, 3, dtype=np.float32) | {"w": np.float32(reals(5, 5))},
    lambda n: [n - 4, n - 4, 3],
    1e-5,
)
def colour_filter(i, j, c, out, rgb, w):
    total = np.float32(0)
    for a in range(w.shape[0]):
        for b in range(w.shape[1]):
            total += w[a, b] * rgb[i + a, j + b, c]
    out[i, j, c] = total


@case(1000, lambda n: fields("out p", n, n, dtype=np.float32), interior(2), 1e-5)
def sobel(i, j, out, p):
    gx = p[i - 1, j + 1] - p[i - 1, j - 1] + p[i + 1, j + 1] - p[i + 1, j - 1]
    gy = p[i + 1, j - 1] - p[i - 1, j - 1] + p[i + 1, j + 1] - p[i - 1, j + 1]
    gx += 2 * (p[i, j + 1] - p[i, j - 1])
    gy += 2 * (p[i + 1, j] - p[i - 1, j])
    out[i, j] = math.sqrt(gx * gx + gy * gy)


@case(300, lambda n: fields("out image", n, n), interior(2))
def median_filter(i, j, out, image):
    window = np.empty(9)
    count = 0
    for a in range(-1, 2):
        for b in range(-1, 2):
            value = image[i + a, j + b]
            k = count
            while k > 0 and window[k - 1] > value:
                window[k] = window[k - 1]
                k -= 1
            window[k] = value
            count += 1
    out[i, j] = window[4]


@case(
    500,
    lambda n: {"out": np.float32(reals(n, n)), "x": np.float32(reals(2 * n, 2 * n))},
    square,
)
def max_pool(i, j, out, x):
    upper = max(x[2 * i, 2 * j], x[2 * i, 2 * j + 1])
    out[i, j] = max(upper, x[2 * i + 1, 2 * j], x[2 * i + 1, 2 * j + 1])


@case(1000, lambda n: {k: integers(2, n, n, dtype=np.uint8) for k in ("new", "old")}, interior(2))
def life(i, j, new, old):
    alive = 0
    for a in range(-1, 2):
        for b in range(-1, 2):
            alive += old[i + a, j + b]
    new[i, j] = 1 if alive == 3 or (alive == 4 and old[i, j] == 1) else 0


@case(500, lambda n: {"out": reals(n, n), "x": reals(n, 20)}, square)
def distances(i, j, out, x):
    total = 0.0
    for k in range(x.shape[1]):
        total += (x[i, k] - x[j, k]) ** 2
    out[i, j] = math.sqrt(total)


@case(200_000, lambda n: {"out": reals(n), "x": reals(n), "window": 50})
def moving_average(i, out, x, window):
    first = max(0, i - window + 1)
    total = 0.0
    for k in range(first, i + 1):
        total += x[k]
    out[i] = total / (i + 1 - first)


@case(1000, lambda n: fields("out x", n, n) | {"alpha": 0.1})
def smooth_rows(i, out, x, alpha):
    level = x[i, 0]
    for t in range(x.shape[1]):
        level = alpha * x[i, t] + (1 - alpha) * level
        out[i, t] = level


@case(5000, lambda n: fields("out x", n, 200))
def standardise_rows(i, out, x):
    n = x.shape[1]
    mean = 0.0
    for j in range(n):
        mean += x[i, j]
    mean /= n
    variance = 0.0
    for j in range(n):
        variance += (x[i, j] - mean) ** 2
    scale = 1 / math.sqrt(variance / n)
    for j in range(n):
        out[i, j] = (x[i, j] - mean) * scale


@case(10_000, lambda n: {"out": integers(2, n), "x": reals(n, 100, dtype=np.float32)})
def row_argmax(i, out, x):
    best = 0
    for j in range(1, x.shape[1]):
        if x[i, j] > x[i, best]:
            best = j
    out[i] = best


@case(512, lambda n: {"out": reals(n), "x": reals(20 * n)})
def autocorrelation(lag, out, x):
    total = 0.0
    for t in range(len(x) - lag):
        total += x[t] * x[t + lag]
    out[lag] = total


@case(200_000, lambda n: fields("out latitude longitude", n))
def haversine(i, out, latitude, longitude):
    north, east = math.sin((latitude[i] - 0.9) / 2), math.sin((longitude[i] - 0.2) / 2)
    a = north**2 + math.cos(0.9) * math.cos(latitude[i]) * east**2
    out[i] = 2 * 6371 * math.asin(math.sqrt(a))


@case(500, lambda n: fields("density grid", n) | {"samples": reals(2000), "h": 0.1})
def kernel_density(i, density, grid, samples, h):
    total = 0.0
    for sample in samples:
        total += math.exp(-0.5 * ((grid[i] - sample) / h) ** 2)
    density[i] = total / (len(samples) * h)


@case(500_000, lambda n: fields("out x", n) | {"coefficients": reals(12)})
def horner(i, out, x, coefficients):
    value = 0.0
    for c in coefficients:
        value = value * x[i] + c
    out[i] = value


@case(20_000, lambda n: {"draws": 100})
def monte_carlo(i, acc, draws):
    state = i * 7919 + 1
    for _ in range(draws):
        state = (state * 1103515245 + 12345) % 2147483648
        x = state / 2147483648
        state = (state * 1103515245 + 12345) % 2147483648
        y = state / 2147483648
        if x * x + y * y < 1:
            acc += 1.0


@case(30_000, lambda n: {"steps": integers(2, n)})
def collatz(i, steps):
    n, count = np.int64(i) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1
    steps[i] = count


@case(100_000, lambda n: {"is_prime": np.zeros(n, np.uint8)}, lambda n: [(2, n)])
def trial_division(i, is_prime):
    is_prime[i] = 1
    divisor = 2
    while divisor * divisor <= i:
        if i % divisor == 0:
            is_prime[i] = 0
            break
        divisor += 1


@case(300, lambda n: {"counts": integers(2, n, n), "c": -0.8 + 0.156j, "step": 3 / n}, square, 1)
def julia(i, j, counts, c, step):
    z = complex(j * step - 1.5, i * step - 1.5)
    count = 0
    while count < 100 and z.real * z.real + z.imag * z.imag < 4:
        z = z * z + c
        count += 1
    counts[i, j] = count


@case(
    250_000,
    lambda n: {k: reals(m) + 1j * reals(m) for k, m in {"out": 2 * n, "x": 2 * n, "w": n}.items()},
)
def butterfly(i, out, x, w):
    turned = w[i] * x[i + len(w)]
    out[2 * i] = x[i] + turned
    out[2 * i + 1] = x[i] - turned


@case(
    2000,
    lambda n: (
        {"sums": integers(2, n), "data": _pixels(n, 500)}
        | {"table": integers(2**32, 256, dtype=np.uint32)}
    ),
)
def checksum(i, sums, data, table):
    crc = 0xFFFFFFFF
    for k in range(data.shape[1]):
        crc = table[(crc ^ data[i, k]) & 0xFF] ^ (crc >> 8)
    sums[i] = crc


@case(10_000, lambda n: {"out": integers(2, n), "reads": _pixels(n, 256), "query": _pixels(256)})
def mismatches(i, out, reads, query):
    count = 0
    for k in range(len(query)):
        if reads[i, k] != query[k]:
            count += 1
    out[i] = count


@case(1_000_000, lambda n: {"buckets": integers(2, n), "keys": integers(2**31, n)})
def hash_keys(i, buckets, keys):
    h = (keys[i] ^ (keys[i] >> 16)) * 73244475 & 0xFFFFFFFF
    h = (h ^ (h >> 16)) * 73244475 & 0xFFFFFFFF
    buckets[i] = (h ^ (h >> 16)) % 1000003
