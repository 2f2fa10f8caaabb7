"""What the generators of all spaces share."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import dataclass
from importlib.util import cache_from_source
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from pkport.codegen.expressions import ExpressionPrinter
from pkport.codegen.names import scalar_type
from pkport.codegen.statements import Report, StatementPrinter
from pkport.ir import build
from pkport.ir.nodes import Assign, Kernel, Var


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
        loader=jinja2.PackageLoader("pkport.codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        bytecode_cache=_CompiledTemplates(os.path.dirname(cache_from_source(__file__))),
    )


def render(template: str, /, **fields: Any) -> str:
    return _environment().get_template(template).render(fields)


def accumulator_fields(kernel: Kernel, expr: ExpressionPrinter) -> dict[str, str] | None:
    if not (accumulator := kernel.accumulator):
        return None
    var, other = accumulator.var, Var("other", accumulator.var.dtype)
    return {
        "type": scalar_type(var.dtype),
        "name": expr(var),
        "other": expr(other),
        "joined": expr(build.call(accumulator.op.name, var, other)),
        "identity": expr(accumulator.identity),
    }


def setup_text(kernel: Kernel, printer: StatementPrinter) -> str:
    """The checks of the arguments, and the accumulator's initial value."""
    if not (accumulator := kernel.accumulator):
        return printer.text(kernel.setup)
    start = (Assign(accumulator.var, accumulator.initial),) if accumulator.initial else ()
    return printer.text(kernel.setup + start, outer=[accumulator.var])
