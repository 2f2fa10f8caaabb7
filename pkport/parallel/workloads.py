"""Classes of workunits: `@pk.functor`, and `@pk.workload`, whose driver `pk.execute` runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

import numpy as np

from pkport import _core
from pkport.backends.interface import HOST
from pkport.runtime import spaces
from pkport.runtime.instances import ExecutionSpaceInstance
from pkport.runtime.spaces import ExecutionSpace
from pkport.translator.binding.classes import FUNCTOR, C, mark_functor
from pkport.translator.source import loading
from pkport.translator.source.decorators import F, ViewTypeInfo, atomic_names

_ROLE = "__pkport_role__"
_STEPS = "__pkport_steps__"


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


@overload
def workload(cls: C, /) -> C: ...
@overload
def workload(**info: ViewTypeInfo) -> Callable[[C], C]: ...
def workload(cls: Any = None, /, **info: ViewTypeInfo) -> Any:
    """Mark a functor that may have one `@pk.main` and any number of `@pk.callback` methods.

    >>> @pk.workload
    ... class Squares:
    ...     def __init__(self, n):
    ...         self.n: int = n
    ...         self.total: int = 0
    ...     @pk.main
    ...     def run(self):
    ...         self.total = pk.parallel_reduce(self.n, lambda i, acc: acc + i * i)
    >>> pk.execute(pk.OpenMP, squares := Squares(4))
    >>> squares.total
    14
    """
    return functor(cls, **info)


def _mark(method: F, role: str) -> F:
    if not isinstance(method, FunctionType):
        raise TypeError(f"@pk.{role} goes directly above a def; it got {method!r}")
    setattr(method, _ROLE, role)
    loading.remember(method)
    return method


def main(method: F, /) -> F:
    """Mark a workload's driver. It runs as Python, with a kernel's names and annotations.

    >>> @pk.workload
    ... class Root:
    ...     @pk.main
    ...     def run(self):
    ...         whole: int = sqrt(10)
    ...         printf("%d\\n", whole)
    >>> pk.execute(pk.Serial, Root())
    3
    """
    return _mark(method, "main")


def callback(method: F, /) -> F:
    """Mark a plain method to run after each `main`. Callbacks run in source order.

    >>> @pk.workload
    ... class Report:
    ...     @pk.callback
    ...     def show(self):
    ...         print("done")
    >>> pk.execute(pk.Serial, Report())
    done
    """
    return _mark(method, "callback")


def _steps(cls: type) -> tuple[list[FunctionType], list[FunctionType]]:
    """The class's `main`, if it has one, and its callbacks, with those of its bases first."""
    from pkport.parallel.main_rewriter import rewrite_for_main  # only workloads pay for it

    methods = functools.reduce(dict.__or__, (dict(vars(base)) for base in reversed(cls.__mro__)))
    functions = dict.fromkeys(
        value for value in methods.values() if isinstance(value, FunctionType)
    )
    mains, callbacks = (
        [method for method in functions if getattr(method, _ROLE, None) == role]
        for role in ("main", "callback")
    )
    if len(mains) > 1:
        names = " and ".join(f"'{method.__name__}'" for method in mains)
        raise TypeError(f"a workload has at most one @pk.main, and {cls.__name__} has {names}")
    return [rewrite_for_main(method, cls) for method in mains], callbacks


def execute(space: ExecutionSpace | ExecutionSpaceInstance | str, workload: object, /) -> None:
    """Run a workload's `main`, with `space` as this thread's default, and then its callbacks.

    >>> @pk.workload
    ... class Where:
    ...     @pk.main
    ...     def run(self):
    ...         print(pk.RangePolicy(0, 1).space.name)
    >>> pk.execute(pk.Serial, Where())
    Serial
    """
    cls = type(workload)
    if not hasattr(cls, FUNCTOR):
        raise TypeError(f"execute takes an instance of a @pk.workload class, not {workload!r:.60}")
    device = HOST
    if isinstance(space, ExecutionSpaceInstance):
        device, space = space.device, space.space
    number = spaces.AVAILABLE.index(spaces.resolve(space))
    if _STEPS not in vars(cls):
        setattr(cls, _STEPS, _steps(cls))
    mains, callbacks = getattr(cls, _STEPS)
    outer_space, outer_device = _core.set_own_space(number), device.backend.current()
    try:
        device.backend.select(device)
        with np.errstate(all="ignore"):
            for step in mains:
                step(workload)
    finally:
        _core.set_own_space(outer_space)
        device.backend.select(outer_device)
    for step in callbacks:
        step(workload)
