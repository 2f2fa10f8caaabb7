"""What sets one C-like language apart for the printer, and the text that a back end brings."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.ir.nodes import Array, Expr

INTEGERS = "\n".join(
    f"typedef signed {name} i{bits}; typedef unsigned {name} u{bits};"
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
)
_SHOWN = Expr | Array
CPP_HEADER = Path(__file__).with_name("prelude.h")  # for the dialects that have C++'s templates
_PRELUDE_NAME = re.compile(r"\b(?:pk_\w+|PK_\w+|c64|c128)\b")
# A line with no indent defines its macro, or else its first name that comes before one of `(,;{`.
_DEFINITION = re.compile(r"\n(?:#define (\w+)|\w.*?[ (](pk_\w+|c64|c128) ?[(,;{])")


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Caches templates beside Python's bytecode, since they compile as slowly as a kernel."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self.directory, exist_ok=True)
            super().dump_bytecode(bucket)


@jinja2.pass_context
def _printed(context: jinja2.runtime.Context, value: Any) -> Any:
    """A template shows an IR expression or array with the printer that it was given as `expr`."""
    return context["expr"](value) if isinstance(value, _SHOWN) else value


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """A language to print. Its spellings of operations are in the table of primitives."""

    name: str  # selects its own spelling, where a row has one for each dialect
    templates: Path  # the folder of its skeletons and headers
    headers: tuple[str | Path, ...]  # make up its prelude
    library: str  # the prefix of the C math library's functions: {lib} in a spelling
    infinity: str  # as in a spelling, {f} is `float_suffix` for float32
    nan: str
    wraps: bool  # whether integers wrap. If not, the prelude has pk_<name> for a row that overflows
    float_suffix: str = "f"  # of the math functions for float32
    cast: str = "{T}({0})"
    zeroed: str = "{}"  # follows a declaration

    @functools.cached_property
    def _environment(self) -> jinja2.Environment:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self.templates),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            finalize=_printed,
            bytecode_cache=_CompiledTemplates(os.path.dirname(cache_from_source(__file__))),
        )
        environment.filters["type"] = lambda value: scalar_type(value.dtype)
        environment.filters["stored"] = lambda value: element_type(value.dtype)
        return environment

    def render(self, template: str, /, **fields: Any) -> str:
        return self._environment.get_template(template).render(fields)

    @functools.cached_property
    def _definitions(self) -> dict[str, list[str]]:
        """The paragraphs of its headers that define each name, with $lib, $inf and $nan set."""
        texts = ((self.templates / header).read_text(encoding="utf-8") for header in self.headers)
        inf, nan = (text.format(f=self.float_suffix) for text in (self.infinity, self.nan))
        text = string.Template("\n".join(texts)).safe_substitute(lib=self.library, inf=inf, nan=nan)
        definitions: dict[str, list[str]] = {}
        for paragraph in re.split(r"\n\n(?=\S)", text.strip()):
            for macro, name in _DEFINITION.findall("\n" + paragraph):
                definitions.setdefault(macro or name, []).append(paragraph)
        return definitions

    def prelude(self, code: str, replaced: Mapping[str, list[str]] | None = None) -> str:
        """The paragraphs that `code` uses, each after those that it uses itself."""
        definitions = {**self._definitions, **replaced} if replaced else self._definitions
        started: set[str] = set()
        ordered: dict[str, None] = {}

        def visit(text: str) -> None:
            for name in _PRELUDE_NAME.findall(text):
                if name not in started:
                    started.add(name)
                    for paragraph in definitions.get(name, ()):
                        visit(paragraph)
                        ordered[paragraph] = None

        visit(code)
        return "\n\n".join(ordered)
