"""Identifies a kernel in stored schedules, by what the user wrote and passed.

Users' files hold these digests, so they must be the same in every process, Python and version of
pkport. Nothing may enter that the compiler chooses, such as IR, generated names or enum numbers.
"""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterable, Mapping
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
        *sorted({_normal_form(_as_written(source.node)) for source in sources}),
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
        extents = f" extents={read.spanned.hex()}" if read.spanned else ""
        kind = f"{dtypes.ALL[read.kind].name}[{read.size}]"
        return f"{read.key}: {kind} unit={read.unit_axis}{extents}"
    if read.step in (ReadSource.KEYWORD, ReadSource.INITIAL, ReadSource.EXTRA):
        if read.expect is Expect.SCALAR:
            return f"{read.key}: {_SCALAR_TYPES[read.kind]}"
        if read.expect is Expect.EQUAL:
            return f"{read.key} = {read.expected}"
    return None


def _normal_form(node: Any) -> str:
    """A syntax tree as text, without positions, decorators or docstrings.

    Unlike `ast.dump`, it leaves out empty fields, which is how Python's versions differ.
    """
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Constant):
        return hex(node.value) if type(node.value) is int else ascii(node.value)
    if isinstance(node, list):
        # Some Pythons put empty strings into an f-string.
        items = [text for text in map(_normal_form, node) if text not in ("", "''")]
        return f"[{' '.join(items)}]"
    if not isinstance(node, ast.AST):
        return str(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""  # a docstring
    fields = [
        f"{name}={_normal_form(value)}"
        for name in node._fields
        if name not in _IGNORED_FIELDS and (value := getattr(node, name, None))
    ]
    return f"{type(node).__name__}({' '.join(fields)})"


def _as_written(definition: ast.FunctionDef) -> Any:
    """Of a lambda, only the parameters and the expression: the `def` is the translator's own."""
    is_lambda = definition.name == "<lambda>"
    return [definition.args, vars(definition.body[0])["value"]] if is_lambda else definition
