"""Prints headings, tables, and measurements beside their targets."""

import operator
from collections.abc import Iterable
from typing import Any

_RELATIONS = {"at least": operator.ge, "at most": operator.le}


def heading(title: str) -> None:
    print(f"\n{title}\n{'-' * len(title)}", flush=True)


def row(label: str, cells: Iterable[str]) -> None:
    print(f"{label:<20}" + "".join(f"{cell:>14}" for cell in cells).rstrip(), flush=True)


def note(text: str) -> None:
    print(text, flush=True)


def target(measure: str, value: float, relation: str, bound: float) -> dict[str, Any]:
    """Print a measurement beside its target, and return the same as a record."""
    met = _RELATIONS[relation](value, bound)
    shown = f"{value:.3f}" if isinstance(value, float) else str(value)
    note(f"{measure}: {shown}  (target: {relation} {bound:g})  {'met' if met else 'MISSED'}")
    return {"measure": measure, "value": value, "relation": relation, "bound": bound, "met": met}
