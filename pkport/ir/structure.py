"""Copies and compares kernels by their structure. Their variables are told apart by identity."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

from pkport.ir import nodes
from pkport.ir.depth import deep_trees
from pkport.ir.nodes import Const, Kernel


@functools.cache
def _fields(kind: type) -> tuple[str, ...] | None:
    """None for a leaf, such as a constant, a dtype or a primitive."""
    if kind.__module__ != nodes.__name__ or kind is Const or not dataclasses.is_dataclass(kind):
        return None
    return tuple(field.name for field in dataclasses.fields(kind))


@deep_trees()
def clone(kernel: Kernel) -> Kernel:
    """The same code with new variables, so that two launches of it can be merged."""
    copies: dict[int, Any] = {}

    def copied(node: Any) -> Any:
        if type(node) is tuple:
            return tuple([copied(item) for item in node])
        if (names := _fields(kind := type(node))) is None:  # type: ignore[arg-type]
            return node
        if id(node) not in copies:
            copies[id(node)] = kind(**{name: copied(getattr(node, name)) for name in names})
        return copies[id(node)]

    result: Kernel = copied(kernel)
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
