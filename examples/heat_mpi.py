"""The heat equation of heat.py on any number of ranks: `mpiexec -n 4 python heat_mpi.py`.

The workunit is the same, with the same global indexes. Every cell gets the same bits however the
plate is split, so the checksum does not depend on the number of ranks.
"""

import argparse
import math

import pkport as pk
from pkport import distributed as dist

MODES = [(1, 1, 1.0), (3, 2, 0.8), (6, 7, 0.6)]  # half-waves along x and y, and the amplitude


@pk.function
def exact(i, j, n, t):
    x, y = math.pi * j / (n - 1), math.pi * i / (n - 1)
    total = 0.0
    for p, q, amplitude in MODES:
        decay = math.exp(-(math.pi**2) * (p**2 + q**2) * t)
        total += amplitude * math.sin(p * x) * math.sin(q * y) * decay
    return total


@pk.workunit
def begin(i, j, u):
    u[i, j] = exact(i, j, len(u), 0.0)


@pk.workunit
def diffuse(i, j, new, u, rate):
    neighbours = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    new[i, j] = u[i, j] + rate * (neighbours - 4 * u[i, j])


@pk.workunit
def largest_error(i, j, acc, u, t):
    acc = max(acc, abs(u[i, j] - exact(i, j, len(u), t)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=201, help="cells along each side")
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    n, steps = options.size, options.steps
    if n < 3 or steps < 0:
        parser.error("--size must be at least 3, and --steps cannot be negative")

    rate = 0.2  # dt / dx**2, which is stable up to 1/4
    u, new = dist.View([n, n], ghosts=1), dist.View([n, n], ghosts=1)
    interior = pk.MDRangePolicy([1, 1], [n - 1, n - 1])
    dist.parallel_for(interior, begin, u=u)
    for _ in range(steps):
        dist.parallel_for(interior, diffuse, new=new, u=u, rate=rate)
        u, new = new, u

    error = dist.parallel_reduce(interior, largest_error, u=u, t=steps * rate / (n - 1) ** 2)
    plate = u.gather()
    if dist.rank() == 0:
        print(f"{steps} steps of {n} x {n} cells, in {u.ranks[0]} x {u.ranks[1]} blocks")
        print(f"largest difference from the exact solution: {error:.1e}")
        print(f"checksum: {math.fsum(plate.flat)!r}")
    assert error < 20 / (n - 1) ** 2


if __name__ == "__main__":
    main()
