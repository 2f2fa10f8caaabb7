"""What sets one C-like language apart for the printer, and the text that a back end brings."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

INTEGERS = "\n".join(
    f"typedef signed {name} i{bits}; typedef unsigned {name} u{bits};"
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
)
CPP_HEADER = Path(__file__).with_name("prelude.h")  # for the dialects that have C++'s templates
_PRELUDE_NAME = re.compile(r"\b(?:pk_\w+|PK_\w+|c64|c128)\b")


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Caches templates beside Python's bytecode, since they compile as slowly as a kernel."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self.directory, exist_ok=True)
            super().dump_bytecode(bucket)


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
        return jinja2.Environment(
            loader=jinja2.FileSystemLoader(self.templates),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
            bytecode_cache=_CompiledTemplates(os.path.dirname(cache_from_source(__file__))),
        )

    def render(self, template: str, /, **fields: Any) -> str:
        return self._environment.get_template(template).render(fields)

    def prelude_text(self) -> str:
        """The sections of all its headers, with $lib, $inf and $nan filled in."""
        texts = ((self.templates / header).read_text(encoding="utf-8") for header in self.headers)
        sections = string.Template("".join(text[text.index("\n//: ") :] for text in texts))
        inf, nan = (text.format(f=self.float_suffix) for text in (self.infinity, self.nan))
        return sections.safe_substitute(lib=self.library, inf=inf, nan=nan)


class Prelude:
    """The definitions that generated code relies on. A kernel gets only those that it uses.

    A line `//: names` starts the section that defines those names, and replaces any earlier one.
    """

    def __init__(self, text: Callable[[], str]) -> None:
        self._text = text

    @functools.cached_property
    def _sections(self) -> dict[str, str]:
        _, *pieces = re.split(r"^//: (.*)\n", self._text(), flags=re.MULTILINE)
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        return {name: body.strip() for names, body in pairs for name in names.split()}

    def needed_by(self, code: str) -> str:
        """The sections that `code` uses, each after those that it uses itself."""
        started: set[str] = set()
        ordered: list[str] = []

        def visit(text: str) -> None:
            for name in dict.fromkeys(_PRELUDE_NAME.findall(text)):
                if (section := self._sections.get(name)) and section not in started:
                    started.add(section)
                    visit(section)
                    ordered.append(section)

        visit(code)
        return "\n\n".join(ordered)
