"""Puts a problem on the GPU for each contender, checks the answers, and times batches."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType

import numpy as np
import timing
from agreement import UNWRITTEN, Answer, compare
from options import Options
from problems import Problem
from timing import Call

from gpu import contenders, driver

BATCH, QUICK_BATCH = 10, 1


@contextmanager
def recorded_failure(what: str, failures: list[str]) -> Iterator[None]:
    """Print and list an exception, so that one contender's failure costs no other measurement."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        failures.append(f"{what}: {type(error).__name__}: {error}")


def enter(
    problem: Problem, names: list[str], options: Options, failures: list[str]
) -> dict[str, Call]:
    """Return the call of each contender that has this kernel, and agrees with CUDA C++.

    Without CUDA C++, the first is the reference. One that raises or disagrees is added to
    `failures`.
    """
    loaded = {name: contenders.load(name) for name in sorted(names, key="cuda".__ne__)}
    return enter_all(problem, problem.size(options.quick, on_gpu=True), loaded, failures)


def enter_all(
    problem: Problem, size: int, modules: dict[str, ModuleType], failures: list[str]
) -> dict[str, Call]:
    """As `enter`, for contenders of any space. The first is the reference."""
    arguments = problem.arguments(size)
    for output in problem.outputs:
        arguments[output].fill(UNWRITTEN)
    calls: dict[str, Call] = {}
    expected: Answer = {}
    for name, contender in modules.items():
        if problem.name in contender.LEFT_OUT:
            continue
        with recorded_failure(f"{name}'s {problem.name}", failures):
            resident = {
                key: contender.to_device(value) if isinstance(value, np.ndarray) else value
                for key, value in arguments.items()
            }
            call = contender.bind(problem.name, resident)
            answer = _answer(problem, contender, call(), resident)
            if calls:
                who = f"{name} and {next(iter(calls))}"
                compare(problem, answer, expected, who, problem.tolerance)
            calls[name], expected = call, expected or answer
    return calls


def _answer(
    problem: Problem, contender: ModuleType, result: object, resident: dict[str, object]
) -> Answer:
    if not problem.outputs:
        return {"result": np.array([float(result)])}
    arrays = result if isinstance(result, dict) else resident
    return {output: contender.to_host(arrays[output]) for output in problem.outputs}


def time_batches(calls: dict[str, Call], options: Options) -> dict[str, list[float]]:
    """Return the seconds of one call in each round. Every batch ends with the same wait."""
    count = QUICK_BATCH if options.quick else BATCH
    batches = {name: partial(_batch, call, count) for name, call in calls.items()}
    rounds = timing.alternate(batches, options.rounds, options.quick, settle=contenders.settle)
    return {name: [each / count for each in seconds] for name, seconds in rounds.items()}


def _batch(call: Call, count: int) -> None:
    for _ in range(count):
        call()
    driver.synchronize()
