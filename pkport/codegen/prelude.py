"""The definitions that generated code relies on. A kernel gets only those that it uses."""

from __future__ import annotations

import functools
import re
from importlib import resources

_NAME = re.compile(r"\b(?:pk_\w+|PK_\w+|c64|c128)\b")


@functools.cache
def _sections() -> dict[str, tuple[int, str]]:
    """A line `//: names` starts the section that defines those names."""
    folder = resources.files("pkport.codegen") / "templates"
    text = "".join((folder / name).read_text() for name in ("prelude.h", "lanes.h"))
    _, *pieces = re.split(r"^//: (.*)\n", text, flags=re.MULTILINE)
    return {
        name: (number, body.strip())
        for number, (names, body) in enumerate(zip(pieces[::2], pieces[1::2], strict=True))
        for name in names.split()
    }


def needed_by(code: str) -> str:
    sections = _sections()
    found: set[tuple[int, str]] = set()
    pending = [code]
    while pending:
        for name in set(_NAME.findall(pending.pop())):
            if name in sections and sections[name] not in found:
                found.add(sections[name])
                pending.append(sections[name][1])
    return "\n\n".join(body for _, body in sorted(found))
