"""`@pk.functor`: a class whose methods are workunits."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

from pkport.translator.binding.classes import C, mark_functor
from pkport.translator.source.decorators import ViewTypeInfo, atomic_names


@overload
def functor(cls: C, /) -> C: ...
@overload
def functor(**info: ViewTypeInfo) -> Callable[[C], C]: ...
def functor(cls: Any = None, /, **info: ViewTypeInfo) -> Any:
    """Make the annotated `self.name: T = ...` of `__init__` members, which kernels can name bare.

    >>> @pk.functor
    ... class Scaled:
    ...     def __init__(self, factor):
    ...         self.factor: float = factor
    ...     @pk.workunit
    ...     def add(self, i, acc):
    ...         acc += self.factor * i
    >>> pk.parallel_reduce(4, Scaled(2).add)
    12.0
    """
    mark = functools.partial(mark_functor, atomic=atomic_names(info))
    return mark if cls is None else mark(cls)
