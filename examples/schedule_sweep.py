"""Times one pointwise add under many schedules, on the default space.

On a CPU, the inner size is the run of items that a thread takes at once, and the vector width is
the number of SIMD lanes. On a GPU, they are the threads of a block and the items of a thread, and
the launches are queued one behind another, with one wait at the end.
"""

import argparse
import sys

import matplotlib.pyplot as plt
import numpy as np

import pkport as pk
from pkport.tuning import hardware
from pkport.tuning.timing import best_seconds


@pk.workunit
def add(i, c, a, b):
    c[i] = a[i] + b[i]


def schedule_for(inner, width):
    if pk.get_default_space().is_host:
        return pk.Schedule(tile=[inner], width=width)
    return pk.Schedule(block=inner, items=width)


def sweep(size, inner_sizes, widths):
    """For each legal pair of an inner size and a width: its launch, and its time in seconds."""
    a, b = np.random.default_rng(0).random((2, size), np.float32)
    views = {name: pk.View([size], pk.float32) for name in "abc"}
    views["a"][:], views["b"][:] = a, b
    launch = pk.prepare(pk.parallel_for, size, add, **views)

    results = {}
    for inner in inner_sizes:
        for width in widths:
            try:
                scheduled = launch.with_schedule(schedule_for(inner, width))
            except pk.ScheduleError as error:
                print(f"inner size {inner}, width {width} is refused: {error}")
                continue
            views["c"][:] = -1
            scheduled()
            np.testing.assert_array_equal(views["c"].data, a + b)
            results[inner, width] = scheduled, best_seconds(scheduled, budget=0.05)
    return results


def save_heat_map(path, title, rates, inner_sizes, widths):
    grid = [[rates.get((inner, width), np.nan) for width in widths] for inner in inner_sizes]
    figure, axis = plt.subplots(layout="constrained")
    image = axis.imshow(grid, origin="lower", aspect="auto", vmin=0)
    for (row, column), rate in np.ndenumerate(grid):
        label = "refused" if np.isnan(rate) else f"{rate:.1f}"
        colour = "white" if rate < 0.6 * max(rates.values()) else "black"
        axis.text(column, row, label, ha="center", va="center", color=colour)
    axis.set_xticks(range(len(widths)), widths)
    axis.set_yticks(range(len(inner_sizes)), inner_sizes)
    axis.set(xlabel="vector width", ylabel="inner size")
    axis.set_title(title, wrap=True)
    figure.colorbar(image, label="GB/s")
    figure.savefig(path)


def main():
    on_gpu = not pk.get_default_space().is_host
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2**20, help="elements in each array")
    parser.add_argument(
        "--inner-sizes",
        type=int,
        nargs="+",
        default=[32, 64, 128, 256, 512, 1024] if on_gpu else [64, 256, 1024, 4096, 16384, 65536],
    )
    parser.add_argument(
        "--widths", type=int, nargs="+", default=[1, 2, 4, 8] if on_gpu else [1, 4, 8, 16]
    )
    parser.add_argument("--peak", type=float, help="GB/s, where the hardware does not tell it")
    parser.add_argument("--output", default="schedule_sweep.png", help="where to save the picture")
    options = parser.parse_args()
    if options.size < 1 or not (options.peak is None or options.peak > 0):
        parser.error("the size and the peak must be positive")
    if pk.get_default_space() in (pk.Serial, pk.Debug):
        parser.error("this space runs items in order; set PKPORT_SPACE to OpenMP, Cuda or OpenCL")

    device = hardware.describe()
    title = f"add of {options.size:,} float32 on {device.name}"
    print(title)
    results = sweep(options.size, options.inner_sizes, options.widths)
    if not results:
        sys.exit("every schedule was refused")
    rates = {pair: 3 * 4 * options.size / seconds / 1e9 for pair, (_, seconds) in results.items()}
    best = max(rates, key=rates.get)

    if peak := options.peak or (device.bandwidth.rate or 0) / 1e9:
        print(f"peak: {peak:.1f} GB/s; arrays that fit in a cache can beat it")
    else:
        peak = rates[best]
        print("peak: the theoretical one is unknown, so percentages are of the best rate below")
    print(f"{'inner size':>10} {'width':>6} {'GB/s':>9} {'% of peak':>10} {'µs':>10}")
    for (inner, width), rate in rates.items():
        microseconds = 1e6 * results[inner, width][1]
        print(
            f"{inner:>10} {width:>6} {rate:>9.2f} {100 * rate / peak:>10.1f} {microseconds:>10.1f}"
        )

    launch, _ = results[best]
    print(f"\nbest: inner size {best[0]}, width {best[1]}\n")
    print(launch.loop_tree(), launch.source(), sep="\n\n")
    save_heat_map(options.output, title, rates, options.inner_sizes, options.widths)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
