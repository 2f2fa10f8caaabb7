"""Identifies a kernel in stored schedules, by what the user wrote and passed.

Users' files hold these digests, so they must be the same in every process, Python and version of
pkport. Nothing may enter that the compiler chooses, such as IR, generated names or enum numbers.
"""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pkport import dtypes
from pkport.ir.nodes import Kernel
from pkport.translator.binding.launch_site import ParameterRoles
from pkport.translator.binding.reads import Expect, ReadSource, RecordedRead
from pkport.translator.source.loading import FunctionSource

_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "decorator_list"}
_SCALAR_TYPES = *(dtype.name for dtype in dtypes.ALL), "bool", "int", "float", "complex", "int"


def source_digest(
    roles: ParameterRoles, helpers: Mapping[Any, FunctionSource], reads: Iterable[RecordedRead]
) -> str:
    """A workunit's `Kernel.source_digest`. Of the functions it calls, pkport's own do not count."""
    sources = [roles.source]
    sources += (helpers[f] for f in helpers if not str(f.__module__).startswith("pkport."))
    return _hash(
        roles.function.__code__.co_qualname,
        f"checked={roles.options.checked} contract={roles.options.contract}",
        *sorted({" ".join(_tokens(source.node)) for source in sources}),
        _signature(reads),
    )


def kernel_digest(kernel: Kernel, reads: Iterable[RecordedRead], space: str) -> str:
    """A kernel that was built in the IR has no source, so its name and signature identify it."""
    return _hash(
        f"{kernel.name} {space} {kernel.pattern.name.lower()} rank={len(kernel.indexes)}",
        f"overlap={kernel.overlap} solo={kernel.team and kernel.team.is_solo}",
        kernel.source_digest or _signature(reads),
    )


def _hash(*lines: str) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()


def _signature(reads: Iterable[RecordedRead]) -> str:
    return ", ".join(sorted(filter(None, map(_argument, reads))))


def _argument(read: RecordedRead) -> str | None:
    """Describes an array from anywhere, or a number or a constant that the launch passes."""
    if read.expect is Expect.ARRAY:
        return f"{read.key}: {dtypes.ALL[read.kind].name}[{read.size}] unit={read.unit_axis}"
    if read.step in (ReadSource.KEYWORD, ReadSource.INITIAL, ReadSource.EXTRA):
        if read.expect is Expect.SCALAR:
            return f"{read.key}: {_SCALAR_TYPES[read.kind]}"
        if read.expect is Expect.EQUAL:
            return f"{read.key} = {read.expected}"
    return None


def _tokens(definition: ast.FunctionDef) -> Iterator[str]:
    """The tree in prefix order, without positions, decorators or docstrings.

    Unlike `ast.dump`, it leaves out empty fields, which is how Python's versions differ.
    """
    pending: list[Any] = [definition]
    if definition.name == "<lambda>":
        # The statement around a lambda's expression is the translator's own.
        pending = [definition.args, vars(definition.body[0])["value"]]
    while pending:
        match pending.pop():
            case ast.Constant(value):
                yield hex(value) if type(value) is int else ascii(value)
            case ast.AST() as node:
                yield type(node).__name__
                for name, value in sorted(ast.iter_fields(node)):
                    if name not in _IGNORED_FIELDS and value is not None and value != []:
                        pending += value, name
            case list(items):
                pending += "]", *(item for item in items if not _is_filler(item))
            case leaf:
                yield str(leaf)


def _is_filler(node: Any) -> bool:
    """A docstring, or the empty text that some Pythons put into an f-string."""
    match node:
        case ast.Expr(ast.Constant(str())) | ast.Constant(""):
            return True
    return False
