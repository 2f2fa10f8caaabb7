"""What the generators of all spaces share."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import cache_from_source
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from pkport.analysis.effects import arrays
from pkport.backends.printer.expressions import ExpressionPrinter
from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.backends.printer.statements import Report, StatementPrinter
from pkport.ir.nodes import Accumulator, Expr, Kernel, Storage


@dataclass(frozen=True)
class Source:
    text: str
    reports: list[Report]


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Kept as Python keeps its bytecode. Compiling the templates takes as long as a kernel."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self.directory, exist_ok=True)
            super().dump_bytecode(bucket)


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("pkport.backends.printer"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_CompiledTemplates(os.path.dirname(cache_from_source(__file__))),
    )


def render(template: str, /, **fields: Any) -> str:
    return _environment().get_template(template).render(fields)


def struct_of(total: Accumulator, name: str) -> str:
    """Each variable takes whole words, as the core expects."""
    fields = (f"alignas(8) {scalar_type(var.dtype)} v{k};" for k, var in enumerate(total.variables))
    return f"struct {name} {{ {' '.join(fields)} }};"


def braced(values: Iterable[Expr], expr: ExpressionPrinter) -> str:
    return f"{{{', '.join(map(expr, values))}}}"


def accumulator_fields(kernel: Kernel, printer: StatementPrinter) -> dict[str, Any] | None:
    if not (total := kernel.accumulator):
        return None
    expr = printer.expr
    parts = [
        {
            "type": scalar_type(var.dtype),
            "stored": element_type(var.dtype),
            "name": expr(var),
            "other": expr(other),
            "identity": expr(identity),
        }
        for var, other, identity in zip(total.variables, total.others, total.identity, strict=True)
    ]
    return {
        "parts": parts,
        "struct": struct_of(total, "pk_accumulator"),
        "packed": braced(total.variables, expr),
        "identity": braced(total.identity, expr),
    }


def scratch_pools(kernel: Kernel, expr: ExpressionPrinter) -> dict[int, dict[str, Any]]:
    """For each level in use, a team's bytes and the typed pointers to them."""
    pools: dict[int, dict[str, Any]] = {}
    for array in arrays(kernel.body, Storage.SCRATCH):
        assert kernel.team
        own = kernel.team.reserved[2 * array.level : 2 * array.level + 2]
        of_team, of_thread = (f"({expr(each)} + 15 & -16)" for each in own)
        size = f"{of_team} + {expr(kernel.team.size)} * {of_thread}"
        pool = pools.setdefault(array.level, {"bytes": size, "arrays": []})
        pool["arrays"].append((expr.name(array), element_type(array.dtype)))
    return pools
