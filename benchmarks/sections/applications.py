"""A molecular dynamics step and a team-parallel reduction against C++, and how the step scales."""

import statistics
import sys
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import contenders
import dynamics
import report
import timing
from agreement import check_agreement, compare_answers
from options import Options
from probes import dynamics_growth, run_probe
from problems import BILINEAR_FORM

TITLE = "Applications (ms a step or a call: median of the rounds ± median deviation)"
CONTENDERS = ("pkport", "cpp")

Rounds = dict[str, list[float]]

ATOMS, QUICK_ATOMS = (32_000, 320_000), (500, 4_000)
# A crystal's branches are easier to predict than a liquid's, so it melts before it is timed.
MELTING_STEPS, QUICK_MELTING_STEPS = 100, 10
REBUILDS = 2
# Contenders add forces in different orders, and the motion magnifies the difference.
TOLERANCE = 1e-9
# Quadratic growth would give 10. Leaving the caches, and the longest list, each add a little.
GROWTH_BOUND = 1.25


def run(names: list[str], options: Options) -> dict[str, Any]:
    if "pkport" not in names:
        report.note("Skipped: this needs pkport.")
        return {}
    sizes = QUICK_ATOMS if options.quick else ATOMS
    labels = [f"MD, {atoms:,} atoms" for atoms in sizes]
    measures = {
        label: partial(_time_step, atoms) for label, atoms in zip(labels, sizes, strict=True)
    }
    measures["y^T A x on teams"] = _time_bilinear_form

    rounds, seconds = {}, {}
    report.row("", names)
    for label, measure in measures.items():
        rounds[label] = measure(names, options)
        seconds[label] = {name: statistics.median(rounds[label][name]) for name in names}
        report.row(label, (timing.summary(rounds[label][name], 1e3, 2) for name in names))

    targets = []
    if "cpp" in names:
        report.note("All answers agree.")
        for label in labels[0], "y^T A x on teams":
            speedup = seconds[label]["cpp"] / seconds[label]["pkport"]
            targets.append(report.target(f"{label}, pkport against C++", speedup, "at least", 1.0))
    else:
        report.note("With one contender, no answers were compared.")

    per_atom = _per_atom(sizes, [seconds[label]["pkport"] for label in labels])
    print()
    report.row("pkport, per atom", (f"{atoms:,} atoms" for atoms in sizes))
    for quantity, values in per_atom.items():
        report.row(quantity, (f"{value:.0f}" for value in values))
    for quantity, (small, large) in per_atom.items():
        name = f"Linear growth: {quantity} per atom, large over small"
        targets.append(report.target(name, large / small, "at most", GROWTH_BOUND))
    return {
        "seconds": seconds,
        "seconds_by_round": rounds,
        "atoms": sizes,
        "per_atom": per_atom,
        "targets": targets,
    }


def _time_step(atoms: int, names: list[str], options: Options) -> Rounds:
    """Time a run that ends on a rebuild of the lists, so that each step bears its true share."""
    modules = {name: contenders.load(name) for name in names}
    start = dynamics.after(atoms, QUICK_MELTING_STEPS if options.quick else MELTING_STEPS)
    ours = dynamics.Dynamics(start)
    steps = 0
    while ours.simulation.rebuilds < REBUILDS:
        ours.advance(1)
        steps += 1

    runs = {"pkport": ours}
    if "cpp" in names:
        runs["cpp"] = theirs = modules["cpp"].Dynamics(start.positions, start.velocities, start.box)
        theirs.advance(steps)
        compare_answers("dynamics", ours.answer(), theirs.answer(), "pkport and cpp", TOLERANCE)

    # Every call covers the same steps. Restarting only the run that was used keeps it in cache.
    used = list(runs)

    def advance(name: str) -> None:
        runs[name].advance(steps)
        used.append(name)

    def restart() -> None:
        while used:
            runs[used.pop()].restart()

    restart()
    calls = {name: partial(advance, name) for name in names}
    # A call on the large system lasts seconds, which already averages out most of the noise.
    turns = options.rounds if atoms <= ATOMS[0] else min(options.rounds, 2)
    rounds = timing.alternate(calls, turns, options.quick, settle=restart)
    return {name: [each / steps for each in rounds[name]] for name in names}


def _time_bilinear_form(names: list[str], options: Options) -> Rounds:
    modules = {name: contenders.load(name) for name in names}
    arguments = BILINEAR_FORM.arguments(BILINEAR_FORM.size(options.quick))
    check_agreement(BILINEAR_FORM, arguments, modules)
    calls = {name: partial(module.bilinear_form, **arguments) for name, module in modules.items()}
    return timing.alternate(calls, options.rounds, options.quick)


def _per_atom(sizes: tuple[int, int], seconds: list[float]) -> dict[str, list[float]]:
    found = {"ns a step": [1e9 * each / atoms for each, atoms in zip(seconds, sizes, strict=True)]}
    if sys.platform == "linux":
        with TemporaryDirectory() as cache:
            found["resident bytes"] = [
                run_probe(dynamics_growth, cache, atoms=atoms) / atoms for atoms in sizes
            ]
    return found
