"""Checks that contenders give the same answer to a problem."""

from types import ModuleType

import numpy as np
from problems import Arguments, Problem

Answer = dict[str, np.ndarray]

# No problem has this in its answer, so an element that a contender fails to write shows up.
UNWRITTEN = -123456789


class DisagreementError(Exception):
    """Two contenders gave different answers."""


def check_agreement(
    problem: Problem, arguments: Arguments, contenders: dict[str, ModuleType]
) -> None:
    """Run every contender once, and compare it with C++ or, without C++, with the first."""
    reference = "cpp" if "cpp" in contenders else next(iter(contenders))
    expected = _answer(problem, arguments, contenders[reference])
    for name, contender in contenders.items():
        if name == reference:
            continue
        tolerance = max(
            getattr(module, "TOLERANCES", {}).get(problem.name, problem.tolerance)
            for module in (contender, contenders[reference])
        )
        answer = _answer(problem, arguments, contender)
        compare(problem, answer, expected, f"{name} and {reference}", tolerance)


def compare(problem: Problem, answer: Answer, expected: Answer, who: str, tolerance: float) -> None:
    compare_answers(problem.name, answer, expected, who, tolerance, problem.outliers)


def compare_answers(
    name: str, answer: Answer, expected: Answer, who: str, tolerance: float, outliers: float = 0.0
) -> None:
    for output, got in answer.items():
        want = expected[output]
        scale = np.abs(want[want != UNWRITTEN]).max(initial=0)
        # Negated, so that a NaN counts as wrong.
        wrong = ~(np.abs(got - want) <= tolerance * scale)
        if wrong.mean() > outliers:
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise DisagreementError(
                f"{name}: {who} disagree in {wrong.sum()} of {wrong.size} elements of "
                f"'{output}', first at {first}: {got[first]} against {want[first]}"
            )


def _answer(problem: Problem, arguments: Arguments, contender: ModuleType) -> Answer:
    for output in problem.outputs:
        arguments[output].fill(UNWRITTEN)
    result = getattr(contender, problem.name)(**arguments)
    if not problem.outputs:
        return {"result": np.array([float(result)])}
    return {output: arguments[output].copy() for output in problem.outputs}
