"""A kernel that is loaded on a GPU, and how its faults and prints reach Python."""

from __future__ import annotations

from typing import Any

from pkport.backends.printer.statements import Report

_CANCELLED = -1


class StepName(str):
    """A label that says all that a message needs to say of its launch."""


class LoadedKernel:
    """The core launches `function`, and calls `report` with each record that it wrote."""

    def __init__(self, name: str, function: Any, reports: list[Report]) -> None:
        self.name, self.function, self.reports = name, function, reports
        self.prints = any(report.message.exception is None for report in reports)
        self.may_fault = any(report.message.exception is not None for report in reports)

    def report(self, device: str, label: str | None, number: int, words: bytes) -> None:
        launch = f"the launch of '{self.name}'" + (f", labelled '{label}'," if label else "")
        launch = label if isinstance(label, StepName) else launch
        deliver(self.reports, number, words, f"{launch} on {device}")


def deliver(reports: list[Report], number: int, words: bytes, launch: str) -> None:
    """Print or raise report `number`. An exception says that it comes from `launch`."""
    skipped = "Launches queued behind it did nothing."
    if number == _CANCELLED:
        raise RuntimeError(f"Ctrl-C stopped {launch}. {skipped}")
    try:
        reports[number].deliver(words)
    except BaseException as error:
        error.add_note(f"This comes from {launch}. {skipped}")
        raise
