"""The definitions that generated code relies on. A kernel gets only those that it uses."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from pathlib import Path

INTEGERS = "\n".join(
    f"typedef signed {name} i{bits}; typedef unsigned {name} u{bits};"
    for name, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
)
_NAME = re.compile(r"\b(?:pk_\w+|PK_\w+|c64|c128)\b")


def read(name: str) -> str:
    text = (Path(__file__).with_name("templates") / name).read_text(encoding="utf-8")
    return text[text.index("//: ") :]


class Prelude:
    """A line `//: names` starts the section that defines those names, in place of any earlier."""

    def __init__(self, text: Callable[[], str]) -> None:
        self._text = text

    @functools.cached_property
    def _sections(self) -> dict[str, str]:
        _, *pieces = re.split(r"^//: (.*)\n", self._text(), flags=re.MULTILINE)
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        return {name: body.strip() for names, body in pairs for name in names.split()}

    def needed_by(self, code: str) -> str:
        """Each section comes after those that it uses."""
        started: set[str] = set()
        ordered: list[str] = []

        def visit(text: str) -> None:
            for name in dict.fromkeys(_NAME.findall(text)):
                if (section := self._sections.get(name)) and section not in started:
                    started.add(section)
                    visit(section)
                    ordered.append(section)

        visit(code)
        return "\n\n".join(ordered)
