"""Heat spreads over a plate whose rows are shared out among all the GPUs.

Each GPU holds a strip, with one more row above it and one below: its halo. After every step,
neighbours copy their outer rows into each other's halos. The answer is checked against one GPU's.
"""

import argparse
import itertools
import sys

import numpy as np

import pkport as pk

GPUS = pk.Cuda if pk.get_default_space().is_host else pk.get_default_space()


@pk.workunit
def diffuse(i, j, new, u):
    neighbours = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    new[i, j] = u[i, j] + 0.2 * (neighbours - 4 * u[i, j])


def solve(plate, steps, devices):
    """The plate's inner rows after `steps` steps. Its edges keep their temperature."""
    cuts = np.linspace(1, len(plate) - 1, devices + 1, dtype=int)
    strips = [plate[top - 1 : bottom + 1] for top, bottom in itertools.pairwise(cuts)]
    old = [pk.to_device(strip, device) for device, strip in enumerate(strips)]
    new = [pk.to_device(strip, device) for device, strip in enumerate(strips)]

    for _ in range(steps):
        # A launch returns at once, so all the GPUs work together.
        for device, u in enumerate(old):
            pk.set_device(device)
            rows, columns = u.shape
            interior = pk.MDRangePolicy([1, 1], [rows - 1, columns - 1], space=GPUS)
            pk.parallel_for(interior, diffuse, new=new[device], u=u)
        for upper, lower in itertools.pairwise(new):
            pk.deep_copy(lower[0], upper[-2])
            pk.deep_copy(upper[-1], lower[1])
        old, new = new, old

    return np.concatenate([u[1:-1].to_numpy() for u in old])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="points along each edge")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    if options.size < 3:
        parser.error("a plate needs a size of at least 3")
    if pk.device_count() == 0:
        sys.exit("This example needs an NVIDIA GPU, or PKPORT_SPACE=OpenCL and one of its devices.")

    devices = min(pk.device_count(), options.size - 2)
    plate = np.random.default_rng(0).random((options.size, options.size))
    split, whole = solve(plate, options.steps, devices), solve(plate, options.steps, 1)

    difference = np.abs(split - whole).max()
    print(f"largest difference between {devices} GPU(s) and one: {difference}")
    assert difference == 0


if __name__ == "__main__":
    main()
