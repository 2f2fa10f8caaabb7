"""A MkDocs hook: the names below a line `<!-- from MODULE -->` get their signatures and docstrings.

It reads the imported objects. Tools that read source miss the functions that pkport makes at
import and those of the core, and take `pk.array` for the subpackage of that name.
"""

import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

import pkport

NAMES = re.compile(r"<!-- from ([\w.]+) -->\n((?:.+\n)+)")
EXAMPLE = re.compile(r"(?m)^>>> (?:.+\n?)+")


class _Spelled(str):
    __repr__ = str.__str__


def _default(value: Any) -> Any:
    if value is inspect.Parameter.empty:
        return value
    text = value.name if isinstance(value, enum.Enum) else getattr(value, "__name__", repr(value))
    return _Spelled("..." if "<" in text else text)


def _parameters(value: Any) -> str:
    """They are nearly all annotated `Any`, so annotations are left out."""
    if isinstance(value, enum.EnumType) or getattr(value, "_is_protocol", False):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):  # a property, or what C implements
        return ""
    bare = [
        each.replace(annotation=each.empty, default=_default(each.default))
        for each in parameters
        if each.name != "self"
    ]
    return str(inspect.Signature(bare))


def _entry(path: str, value: Any) -> Iterator[str]:
    name, text = path.rpartition(".")[2], inspect.getdoc(value) or ""
    call = name + _parameters(value)
    if text.startswith(f"{name}("):  # the core's functions spell their own
        call, _, text = text.partition("\n")
    yield f'### `{call}` {{ #{path} data-toc-label="{name}" }}'
    yield _fenced(text)
    if isinstance(value, type):
        yield from _members(value)


def _members(kind: type) -> Iterator[str]:
    bases = [each.__name__ for each in kind.__bases__]
    if issubclass(kind, BaseException) or bases[0] in pkport.__all__:
        yield f"It derives from `{'` and `'.join(bases)}`."
        return
    own = {name for each in kind.__mro__ if "pkport" in each.__module__ for name in vars(each)}
    for name, member in inspect.getmembers(kind):
        is_shown = inspect.isroutine(member) or isinstance(member, property)
        if name in own and name[0] != "_" and is_shown and (text := inspect.getdoc(member)):
            definition = _fenced(text).replace("\n", "\n    ")
            yield f"`{kind.__name__}.{name}{_parameters(member)}`\n:   {definition}"


def _fenced(text: str) -> str:
    return EXAMPLE.sub(lambda found: f"```pycon\n{found[0].rstrip()}\n```\n", text)


def _section(found: re.Match[str]) -> str:
    module, names = importlib.import_module(found[1]), re.findall(r"`(\w+)`", found[2])
    links = ", ".join(f"[`{name}`](#{module.__name__}.{name})" for name in names)
    entries = (_entry(f"{module.__name__}.{name}", getattr(module, name)) for name in names)
    return "\n\n".join([links, *(part for entry in entries for part in entry)]) + "\n"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return NAMES.sub(_section, markdown)
