"""Draw a run's speed-ups: `python benchmarks/chart.py RESULTS.json OUT.svg`."""

import argparse
import json
import math
import statistics
from collections.abc import Iterator
from pathlib import Path

SERIES = {
    "pkport:best": ("over the fastest peer on each kernel", "#1f6fb2"),
    "pkport:cpp": ("over plain C++ OpenMP", "#a9c7e0"),
}
WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 720, 130, 60, 62, 30, 11


def draw(speedups: dict[str, dict[str, float]]) -> Iterator[str]:
    """Bars start from 1 on a logarithmic axis, so a loss points left."""
    series = {
        pair: {
            **speedups[pair],
            "geometric mean": statistics.geometric_mean(speedups[pair].values()),
        }
        for pair in SERIES
        if pair in speedups
    }
    labels = list(series["pkport:best"])
    powers = [math.log2(value) for each in series.values() for value in each.values()]
    low, high = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
    bottom = TOP + ROW * len(labels)

    def x(value: float) -> float:
        return round(LEFT + (math.log2(value) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)

    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 26}" '
        f'width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#222">'
    )
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield f'<text x="{LEFT}" y="20" font-size="14" font-weight="bold">pkport\'s speed-up</text>'
    for tick in (2.0**power for power in range(low, high + 1)):
        colour = "#222" if tick == 1 else "#ddd"
        yield f'<path d="M{x(tick)} {TOP - 6}V{bottom}" stroke="{colour}"/>'
        yield f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick:g}x</text>'
    for row, label in enumerate(labels):
        yield f'<text x="{LEFT - 10}" y="{TOP + ROW * row + 15}" text-anchor="end">{label}</text>'
    for number, (pair, values) in enumerate(series.items()):
        (legend, colour), start = SERIES[pair], LEFT + 270 * number
        yield f'<rect x="{start}" y="31" width="{BAR}" height="{BAR}" fill="{colour}"/>'
        yield f'<text x="{start + 16}" y="41">{legend}</text>'
        for row, label in enumerate(labels):
            y, (near, far) = TOP + ROW * row + BAR * number, sorted((x(1), x(values[label])))
            yield f'<path d="M{near} {y}H{far}v{BAR}H{near}z" fill="{colour}"/>'
            yield f'<text x="{far + 4:.1f}" y="{y + 9}" font-size="10">{values[label]:.2f}</text>'
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what `run.py --json` wrote")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    options = parser.parse_args()
    try:
        speedups = json.loads(options.results.read_text()).get("speed", {}).get("speedups", {})
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.results}: {error}")
    if "pkport:best" not in speedups:
        parser.error(f"{options.results} has no speed section with pkport and a peer")
    options.chart.write_text("\n".join(draw(speedups)) + "\n")


if __name__ == "__main__":
    main()
