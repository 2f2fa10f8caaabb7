"""The standard Lennard-Jones melt, against the `lmp` program of LAMMPS on the same cores.

pkport runs the molecular dynamics example with what a general code has: a type for each atom, and
coefficients for each pair of types. Its neighbour lists are full, and those of LAMMPS are half.
"""

import os
import re
import shutil
import statistics
import subprocess
import time
from typing import Any

import dynamics
import numpy as np
import report
import timing
from agreement import compare_answers
from options import Options

import pkport as pk

TITLE = "A Lennard-Jones melt (ms a step: median of the rounds ± median deviation)"
CONTENDERS = ("pkport",)

CUBES, QUICK_CUBES = 40, 5  # along each edge, of four atoms each
REBUILD_EVERY = 20
STEPS, QUICK_STEPS = 100, 20
MOST_ROUNDS = 3  # a round lasts seconds
# Of the energy. The two programs draw different velocities.
TOLERANCE = 0.05

md = dynamics.example()

INPUT = f"""
units lj
atom_style atomic
lattice fcc {md.DENSITY}
region box block 0 {{cubes}} 0 {{cubes}} 0 {{cubes}}
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create {md.TEMPERATURE} 87287 loop geom
pair_style lj/cut {md.CUTOFF}
pair_coeff 1 1 1.0 1.0
pair_modify shift yes
neighbor {md.SKIN} bin
neigh_modify delay 0 every {REBUILD_EVERY} check no
timestep {md.TIME_STEP}
fix 1 all nve
run {{steps}}
print "energy $(etotal)"
"""


@pk.functor
class Melt(md.Simulation):  # type: ignore[name-defined, misc]
    def __init__(self, atoms: int) -> None:
        self.types = np.zeros(atoms, np.int32)
        self.cutsq = np.full((1, 1), md.CUTOFF**2)
        self.lj1, self.lj2 = np.full((1, 1), 48.0), np.full((1, 1), 24.0)
        super().__init__(*md.hot_crystal(atoms))

    def advance(self, steps: int) -> None:
        for step in range(1, steps + 1):
            pk.parallel_reduce(self.atoms, self.kick_and_drift)
            if step % REBUILD_EVERY == 0:
                self.rebuild_lists()
            pk.parallel_for(self.atoms, self.sum_forces)
            pk.parallel_for(self.atoms, self.kick)

    @pk.workunit
    def sum_forces(self, i: int) -> None:
        force, own = np.zeros(3), self.types[i]
        for j in self.neighbours[i, : self.counts[i]]:
            d, r2 = md.separation(self.x, i, j, self.box)
            other = self.types[j]
            if r2 < self.cutsq[own, other]:
                inverse2 = 1 / r2
                inverse6 = inverse2 * inverse2 * inverse2
                repulsion = self.lj1[own, other] * inverse6
                force += inverse6 * (repulsion - self.lj2[own, other]) * inverse2 * d
        self.f[i] = force


def run(names: list[str], options: Options) -> dict[str, Any]:
    cubes, steps = (QUICK_CUBES, QUICK_STEPS) if options.quick else (CUBES, STEPS)
    commands = {} if options.quick else _commands(pk.get_num_threads())
    Melt(4 * QUICK_CUBES**3).advance(1)  # compiles the kernels

    rounds: dict[str, list[float]] = {name: [] for name in ("pkport", *commands)}
    for _ in range(min(options.rounds, MOST_ROUNDS)):
        seconds, energy = _run_pkport(cubes, steps)
        rounds["pkport"].append(seconds / steps)
        for name, command in commands.items():
            seconds, expected = _run_lammps(command, cubes, steps)
            rounds[name].append(seconds / steps)
            answers = ({"energy": np.array([value])} for value in (energy, expected))
            compare_answers("melt", next(answers), next(answers), f"pkport and {name}", TOLERANCE)

    report.row("", rounds)
    report.row(f"{4 * cubes**3:,} atoms", (timing.summary(r, 1e3, 2) for r in rounds.values()))
    medians = {name: statistics.median(values) for name, values in rounds.items()}
    if not commands:
        report.note("LAMMPS was skipped: it needs `lmp` with MPI or OpenMP, and no --quick.")
        return {"seconds": medians, "energy": energy}
    report.note("All answers agree.")
    speedup = min(medians[name] for name in commands) / medians["pkport"]
    target = report.target("pkport against the faster LAMMPS", speedup, "at least", 1.0)
    return {"seconds": medians, "energy": energy, "targets": [target]}


def _commands(cores: int) -> dict[str, list[str]]:
    if not (lmp := shutil.which("lmp")):
        return {}
    commands = {}
    if "OPENMP" in subprocess.check_output([lmp, "-help"], text=True).split():  # not in Debian 12's
        commands["lmp, OpenMP"] = [lmp, "-suffix", "omp", "-package", "omp", str(cores)]
    if mpirun := shutil.which("mpirun"):
        commands["lmp, MPI"] = [mpirun, "-n", str(cores), lmp]
    return commands


def _run_pkport(cubes: int, steps: int) -> tuple[float, float]:
    """The seconds that the steps take, and the energy of an atom after them."""
    melt = Melt(4 * cubes**3)
    start = time.perf_counter()
    melt.advance(steps)
    return time.perf_counter() - start, melt.energy_per_atom()


def _run_lammps(command: list[str], cubes: int, steps: int) -> tuple[float, float]:
    # Open MPI would refuse to start in a container, whose user is root.
    as_root = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
    printed = subprocess.check_output(
        [*command, "-log", "none"],
        input=INPUT.format(cubes=cubes, steps=steps),
        env=os.environ | as_root | {"OMP_NUM_THREADS": "1"},
        text=True,
    )
    (seconds,), (energy,) = (
        re.findall(rf"^{label} (\S+)", printed, re.MULTILINE)
        for label in ("Loop time of", "energy")
    )
    return float(seconds), float(energy)
