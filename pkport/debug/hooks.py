"""What the code from `kernel_rewriter.py` calls."""

from __future__ import annotations

import math
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from pkport import classifier, dtypes
from pkport.debug import library, lists, memory, nested, numbers, objects, teams
from pkport.debug.distributed_views import DistributedSlice
from pkport.debug.functions import RewrittenFunctions
from pkport.debug.kernel_rewriter import require_none
from pkport.debug.memory import AtomicArray, CheckedArray, RaceDetector, ScratchArray, Site
from pkport.debug.randoms import RandomDraws
from pkport.debug.static_facts import StaticFacts
from pkport.dtypes import DType
from pkport.ir import hierarchy, intrinsics, random
from pkport.ir.intrinsics import AtomicFunction
from pkport.parallel.request import DISPATCH
from pkport.translator.binding import classes
from pkport.translator.library.math_functions import MATH_EXTRAS
from pkport.views.view import share

_MATH = SimpleNamespace(**vars(math), **MATH_EXTRAS)


class DebugHooks:
    assigned = staticmethod(numbers.assigned)
    convert = staticmethod(numbers.declared)
    typed_list = staticmethod(lists.typed)
    require_none = staticmethod(require_none)
    new_set = set

    def __init__(self, facts: StaticFacts, atomic: frozenset[str]) -> None:
        self.detector = RaceDetector()
        self.draws = RandomDraws(self.detector)
        self.functions = RewrittenFunctions(self, atomic)
        self.constants = self.functions.constants
        # Substitutes that take the call's site first, by the id of the original.
        self._take_site: dict[int, Any] = {
            id(hierarchy.single): partial(nested.single, self.functions),
            id(random.rand): self.draws.draw_from_only_pool,
        }
        for builtin in zip, enumerate, reversed:
            self._take_site[id(builtin)] = partial(self._iterate, builtin)
        for pattern, dispatch in DISPATCH.items():
            self._take_site[id(dispatch)] = partial(nested.launch, self.functions, facts, pattern)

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

    def view(self, value: Any) -> Any:
        return share(array) if isinstance(array := classifier.adapt(value), np.ndarray) else value

    def attributes(self, value: Any, site: Site) -> Any:
        if value is math:
            return _MATH
        if not hasattr(type(value), classes.FUNCTOR):
            return value
        return objects.AttributeProxy(value, site, self.functions.helper, self.functions.atomic)

    def elements(self, value: Any, site: Site) -> Any:
        if isinstance(value, classifier.BlockBase | DistributedSlice):
            return DistributedSlice.of(value, site, self.detector)
        array = memory.require_on_host(site.name, value)
        return CheckedArray(array, site, self.detector) if isinstance(array, np.ndarray) else value

    def start_update(self, owner: Any, key: Any) -> tuple[Any, Any, Any]:
        return owner, key, owner[key]

    def finish_update(
        self, started: tuple[Any, Any, Any], name: str, value: Any, roles: str
    ) -> None:
        owner, key, old = started
        if isinstance(owner, CheckedArray) and isinstance(owner.array, AtomicArray):
            AtomicFunction(name, name)(owner.array, key, value)
        else:
            owner[key] = self.augment(name, roles, old, value)

    def callee(self, function: Any, site: Site, roles: str = "") -> Any:
        method = getattr(function, "__func__", None)
        if method is teams.DebugMember.team_barrier:
            return partial(function, site)
        if method is random.RandomPool.rand:
            return partial(self.draws.draw, site, function.__self__)
        if (helper := self.functions.helper(function)) is not function:
            return helper
        if substitute := self._take_site.get(id(function)):
            return partial(substitute, site)
        if classes.is_classtype(function):
            return partial(objects.construct, function, self.functions.helper)
        if isinstance(function, hierarchy.ScratchView):
            return partial(teams.scratch_view, function, site)
        if isinstance(function, AtomicFunction):
            return partial(self._atomic, function, site)
        if function is min or function is max:
            return partial(library.extreme, function, roles)
        original = dtypes.as_dtype(function) if isinstance(function, np.dtype) else function
        substitute = library.SUBSTITUTES.get(id(original), function)
        if isinstance(function, np.ufunc) or function is pow or function is divmod:
            return partial(library.call_operator, substitute, roles)
        return substitute

    def _iterate(self, function: Any, site: Site, /, *args: Any, **keywords: Any) -> Any:
        return function(*(self.elements(arg, site) for arg in args), **keywords)

    def _atomic(
        self, function: AtomicFunction, site: Site, view: Any, index: Any, *values: Any
    ) -> Any:
        if isinstance(view, classifier.BlockBase | DistributedSlice):
            view, index = DistributedSlice.of(view, site, self.detector).element(
                index, is_written=True
            )
        array = memory.adapt(view)
        element = memory.locate(array, tuple(index) if isinstance(index, list) else index, site)
        if isinstance(array, ScratchArray) and element is not None:
            verb = "writes" if function is intrinsics.atomic_exchange else "reads"
            self.detector.track_scratch(verb, array, element, site)
        self.detector.strand.holds_lock |= "exchange" in function.__name__
        return function(array, element, *values)
