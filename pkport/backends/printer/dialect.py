"""What sets one C-like language apart for the printer, and the text that a back end brings."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import string
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.backends.printer.prelude import CPrelude, Prelude
from pkport.ir.nodes import Array, Expr

INTEGERS = "\n".join(
    f"typedef signed {name} i{bits}; typedef unsigned {name} u{bits};"
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
)
_SHOWN = Expr | Array
C_HEADER = Path(__file__).with_name("prelude.h")
CPP_HEADERS = C_HEADER, C_HEADER.with_name("prelude_cpp.h")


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
    has_templates: bool = True  # if not, the prelude's are instantiated as text
    name_suffix: str = ""  # sets users' names apart, in a language that reserves many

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
    def prelude(self) -> Prelude:
        """Its headers, with $lib, $inf and $nan set."""
        texts = ((self.templates / header).read_text(encoding="utf-8") for header in self.headers)
        inf, nan = (text.format(f=self.float_suffix) for text in (self.infinity, self.nan))
        text = string.Template("\n".join(texts)).safe_substitute(lib=self.library, inf=inf, nan=nan)
        if not self.has_templates:
            return CPrelude(text)
        # C++ has no compound literals, and NVRTC does not take them as an extension.
        return Prelude(re.sub(r"\((PK_Z|c64|c128)\){", r"\1{", text))
