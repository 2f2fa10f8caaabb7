"""The molecular dynamics example, as a problem that pkport and C++ both run."""

import functools
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
from agreement import Answer

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "molecular_dynamics.py"


@dataclass(frozen=True)
class State:
    positions: np.ndarray
    velocities: np.ndarray
    box: float


@functools.cache
def example() -> ModuleType:
    spec = importlib.util.spec_from_file_location(EXAMPLE.stem, EXAMPLE)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Dynamics:
    """The example's own simulation. `with_cpp.Dynamics` has the same methods."""

    def __init__(self, start: State) -> None:
        self._start = start
        self.simulation = example().Simulation(start.positions, start.velocities, start.box)

    def restart(self) -> None:
        self.simulation.start_from(self._start.positions, self._start.velocities)

    def advance(self, steps: int) -> None:
        for _ in range(steps):
            self.simulation.step()

    def answer(self) -> Answer:
        return {
            "positions": self.simulation.x.to_numpy(),
            "velocities": self.simulation.v.to_numpy(),
            "rebuilds": np.array([self.simulation.rebuilds]),
        }


def after(atoms: int, steps: int) -> State:
    """Return the state of the example's crystal after that many steps."""
    crystal = State(*example().hot_crystal(atoms))
    dynamics = Dynamics(crystal)
    dynamics.advance(steps)
    answer = dynamics.answer()
    return State(answer["positions"], answer["velocities"], crystal.box)
