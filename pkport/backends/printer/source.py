"""Generated source, and the fields that the skeletons of all back ends are filled with."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pkport.analysis.effects import arrays
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import scalar_type
from pkport.backends.printer.statements import Report
from pkport.ir.nodes import Expr, Kernel, Storage


@dataclass(frozen=True)
class Source:
    text: str
    reports: list[Report]
    entry_point: str | None = None  # the function to load; the host's have fixed names


def word_fields(values: Iterable[Expr]) -> str:
    """The body of a C++ struct in which each value takes whole words, as the core expects."""
    fields = (f"alignas(8) {scalar_type(value.dtype)} v{k};" for k, value in enumerate(values))
    return f"{{ {' '.join(fields)} }}"


def braced(values: Iterable[Expr], expr: ExpressionPrinter) -> str:
    return f"{{{', '.join(map(expr, values))}}}"


def accumulator_fields(kernel: Kernel, expr: ExpressionPrinter) -> dict[str, Any] | None:
    if not (total := kernel.accumulator):
        return None
    return {
        "variables": total.variables,
        "others": total.others,
        "starts": total.identity,
        "struct": f"struct pk_accumulator {word_fields(total.variables)};",
        "packed": braced(total.variables, expr),
        "identity": braced(total.identity, expr),
    }


def scratch_pools(kernel: Kernel, expr: ExpressionPrinter) -> dict[int, dict[str, Any]]:
    """For each level in use, a team's bytes and the typed pointers to them."""
    pools: dict[int, dict[str, Any]] = {}
    for array in arrays(kernel.body, Storage.SCRATCH):
        assert kernel.team
        reserved = kernel.team.reserved[2 * array.level : 2 * array.level + 2]
        of_team, of_thread = (f"({expr(size)} + 15 & -16)" for size in reserved)
        size = f"{of_team} + {expr(kernel.team.size)} * {of_thread}"
        pool = pools.setdefault(array.level, {"bytes": size, "arrays": []})
        pool["arrays"].append(array)
    return pools
