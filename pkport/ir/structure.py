"""Copies and compares kernels by their structure. Their variables are told apart by identity."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any

from pkport.ir import nodes
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Array, Const, Extent, Kernel, Label, Var


@functools.cache
def _fields(kind: type) -> tuple[str, ...] | None:
    """None for a leaf, such as a constant, a dtype or a primitive."""
    if kind.__module__ != nodes.__name__ or kind is Const or not dataclasses.is_dataclass(kind):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))


def clone(kernel: Kernel) -> Kernel:
    """The same code with new variables, so that two launches of it can be merged."""
    return _rebuild(kernel, {}, ())


def replace_nodes(kernel: Kernel, replacements: Mapping[Any, Any]) -> Kernel:
    """The kernel with other nodes in place of some of its variables, arrays or extents."""
    return _rebuild(kernel, replacements, (Var, Array, Label)) if replacements else kernel


@deep_trees()
def _rebuild(kernel: Kernel, replacements: Mapping[Any, Any], kept: tuple[type, ...]) -> Kernel:
    copies: dict[int, Any] = {}

    def copy(node: Any) -> Any:
        kind = type(node)
        if kind is tuple:
            return tuple([copy(item) for item in node])
        if kind in (Var, Array, Extent) and node in replacements:
            return replacements[node]
        if kind in kept or (names := _fields(kind)) is None:  # type: ignore[arg-type]
            return node
        if id(node) not in copies:
            copies[id(node)] = kind(**{name: copy(getattr(node, name)) for name in names})
        return copies[id(node)]

    result: Kernel = copy(kernel)
    return result


@deep_trees()
def fingerprint(kernel: Kernel) -> Hashable:
    """Equal for a kernel and its clones."""
    numbers: dict[int, int] = {}
    parts: list[Any] = []

    def visit(node: Any) -> None:
        if type(node) is tuple:
            parts.append((tuple, len(node)))
            for item in node:
                visit(item)
        elif (names := _fields(kind := type(node))) is None:  # type: ignore[arg-type]
            parts.append((kind, node))
        elif id(node) in numbers:
            parts.append(numbers[id(node)])
        else:
            numbers[id(node)] = len(numbers)
            parts.append(kind)
            for name in names:
                visit(getattr(node, name))

    visit(kernel)
    return tuple(parts)
