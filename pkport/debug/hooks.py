"""What the code from `kernel_rewriter.py` calls."""

from __future__ import annotations

import functools
import math
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from pkport import _core, classifier, dtypes, strided
from pkport.debug import blocks, lists, nested, numbers, objects, teams
from pkport.debug.forecast import Forecast
from pkport.debug.functions import RewrittenFunctions, mark_inner
from pkport.debug.kernel_rewriter import returned_value_error
from pkport.debug.memory import (
    AtomicArray,
    Elements,
    Place,
    ScratchArray,
    Watcher,
    adapted,
    locate,
)
from pkport.debug.randoms import Draws
from pkport.dtypes import DType
from pkport.errors import DeviceError
from pkport.ir import hierarchy, intrinsics, random
from pkport.ir.intrinsics import AtomicFunction
from pkport.ir.nodes import Pattern
from pkport.translator.binding import classes
from pkport.translator.library.math_functions import MATH_EXTRAS
from pkport.views.view import share

_DISPATCHES = _core.parallel_for, _core.parallel_reduce, _core.parallel_scan

_MATH = SimpleNamespace(**vars(math), **MATH_EXTRAS)


class DebugHooks:
    assigned = staticmethod(numbers.assigned)
    convert = staticmethod(numbers.declared)
    typed_list = staticmethod(lists.typed)
    new_set = set

    def __init__(self, forecast: Forecast, atomic: frozenset[str]) -> None:
        self.watcher = Watcher()
        self.draws = Draws(self.watcher)
        self.functions = RewrittenFunctions(self, atomic)
        self.constants = self.functions.constants
        partial = functools.partial
        # These take the call's place first.
        self._placed: dict[int, Any] = {
            id(hierarchy.single): partial(nested.single, self.functions),
            id(random.rand): self.draws.draw_from_the_pool,
            **{id(each): partial(self._iterate, each) for each in (zip, enumerate, reversed)},
            **{
                id(dispatch): partial(nested.launch, self.functions, forecast, pattern)
                for dispatch, pattern in zip(_DISPATCHES, Pattern, strict=True)
            },
        }

    def mark_inner(self, definition: Any) -> Any:
        return functools.partial(mark_inner, definition)

    def operate(self, name: str, roles: str, *operands: Any) -> Any:
        if any(map(objects.is_struct, operands)):
            return objects.operate(name, operands, self.functions.helper)
        return numbers.operate(name, operands, roles)

    def augment(self, name: str, roles: str, old: Any, term: Any) -> Any:
        if method := objects.is_struct(old) and objects.special_method(old, "i", name):
            return self.functions.helper(method)(term)
        return self.operate(name, roles, old, term)

    def convert_parameter(self, value: Any, declared: tuple[DType, bool]) -> Any:
        return None if value is None else numbers.declared(value, declared)

    def require_none(self, value: Any, place: Place) -> None:
        """Checks what a launched function returns."""
        if value is not None:
            raise returned_value_error(place.position, place.name)

    def view(self, value: Any) -> Any:
        return share(array) if isinstance(array := classifier.adapt(value), np.ndarray) else value

    def attributes(self, value: Any, place: Place) -> Any:
        if value is math:
            return _MATH
        if not hasattr(type(value), classes.FUNCTOR):
            return value
        return objects.Attributes(value, place, self.functions.helper, self.functions.atomic)

    def elements(self, value: Any, place: Place) -> Any:
        if isinstance(value, classifier.BlockBase | blocks.Part):
            return blocks.Part.of(value, place, self.watcher)
        array = adapted(value)
        if (gpu := strided.gpu_of(array)) is not None:
            raise DeviceError.on_host(place.name, gpu, "Debug")
        return Elements(array, place, self.watcher) if isinstance(array, np.ndarray) else value

    def start_update(self, owner: Any, key: Any) -> tuple[Any, Any, Any]:
        return owner, key, owner[key]

    def finish_update(
        self, started: tuple[Any, Any, Any], name: str, value: Any, roles: str
    ) -> None:
        owner, key, old = started
        if isinstance(owner, Elements) and isinstance(owner.array, AtomicArray):
            atomic = AtomicFunction(name, name, lambda *both: numbers.operate(name, both))
            (intrinsics.atomic_fetch_div if name == "divide" else atomic)(owner.array, key, value)
        else:
            owner[key] = self.augment(name, roles, old, value)

    def callee(self, function: Any, place: Place, roles: str = "") -> Any:
        partial = functools.partial
        if isinstance(function, MethodType):
            if function.__func__ is teams.Member.team_barrier:
                return partial(function, place)
            pool = function.__self__
            if isinstance(pool, random.RandomPool) and function.__func__ is random.RandomPool.rand:
                return partial(self.draws.draw, place, pool)
        if (helper := self.functions.helper(function)) is not function:
            return helper
        if placed := self._placed.get(id(function)):
            return partial(placed, place)
        if classes.is_classtype(function):
            return partial(objects.construct, function, self.functions.helper)
        if isinstance(function, hierarchy.ScratchView):
            return partial(teams.scratch_view, function, place)
        if isinstance(function, AtomicFunction):
            return partial(self._atomic, function, place)
        if function is min or function is max:
            return partial(numbers.extreme, function, roles)
        known = dtypes.as_dtype(function) if isinstance(function, np.dtype) else function
        substitute = numbers.SUBSTITUTES.get(id(known), function)
        if isinstance(function, np.ufunc) or function is pow or function is divmod:
            return partial(numbers.call_operator, substitute, roles)
        return substitute

    def _iterate(self, function: Any, place: Place, /, *args: Any, **keywords: Any) -> Any:
        return function(*(self.elements(each, place) for each in args), **keywords)

    def _atomic(
        self, function: AtomicFunction, place: Place, view: Any, index: Any, *values: Any
    ) -> Any:
        if isinstance(view, classifier.BlockBase | blocks.Part):
            view, index = blocks.Part.of(view, place, self.watcher).element(index, is_written=True)
        array = adapted(view)
        found = locate(array, tuple(index) if isinstance(index, list) else index, place)
        if isinstance(array, ScratchArray) and found is not None:
            verb = "writes" if function is intrinsics.atomic_exchange else "reads"
            self.watcher.track_scratch(verb, array, found, place)
        self.watcher.strand.holds_lock |= "exchange" in function.__name__
        return function(array, found, *values)
