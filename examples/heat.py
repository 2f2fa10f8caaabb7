"""The heat equation, du/dt = laplacian(u), on a unit square whose edges are held at zero.

The plate starts as a sum of sine modes. Each decays at a known rate, which gives the exact
solution to compare with.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import pkport as pk

MODES = [(1, 1, 1.0), (3, 2, 0.8), (6, 7, 0.6)]  # half-waves along x and y, and the amplitude


@pk.workunit
def diffuse(i, j, new, u, rate):
    neighbours = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    new[i, j] = u[i, j] + rate * (neighbours - 4 * u[i, j])


def solve(start, duration):
    """Explicit Euler steps of the five-point stencil."""
    n = len(start)
    dx = 1 / (n - 1)
    steps = round(duration / (0.2 * dx**2))  # stable while dt <= dx**2 / 4
    interior = pk.MDRangePolicy([1, 1], [n - 1, n - 1])
    u, new = start.copy(), start.copy()
    for _ in range(steps):
        pk.parallel_for(interior, diffuse, new=new, u=u, rate=duration / steps / dx**2)
        u, new = new, u
    return u


def exact(n, t):
    x, y = np.meshgrid(np.linspace(0, np.pi, n), np.linspace(0, np.pi, n))
    return sum(
        amplitude * np.sin(p * x) * np.sin(q * y) * np.exp(-(np.pi**2) * (p**2 + q**2) * t)
        for p, q, amplitude in MODES
    )


def save_picture(path, plates):
    figure, axes = plt.subplots(1, len(plates), figsize=(9, 4), layout="constrained")
    for axis, (t, u) in zip(axes, plates.items(), strict=True):
        image = axis.imshow(u, origin="lower", extent=(0, 1, 0, 1), cmap="RdBu_r", vmin=-2, vmax=2)
        axis.set(title=f"t = {t}", xlabel="x", ylabel="y")
    figure.colorbar(image, ax=axes, label="temperature")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="heat.png", help="where to save the picture")
    output = parser.parse_args().output

    n, duration = 201, 0.01
    start = exact(n, 0)
    end = solve(start, duration)

    error = np.abs(end - exact(n, duration)).max()
    print(f"largest difference from the exact solution: {error:.1e}")
    assert error < 1e-4
    save_picture(output, {0: start, duration: end})
    print(f"saved {output}")


if __name__ == "__main__":
    main()
