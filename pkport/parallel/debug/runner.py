"""Runs a launch on the Debug space."""

from __future__ import annotations

import ast
import copy
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from pkport import dtypes, strided
from pkport.dtypes import DType
from pkport.errors import DeviceError, KernelTypeError, TranslationError
from pkport.ir import build
from pkport.ir.intrinsics import AtomicFunction
from pkport.ir.nodes import Pattern
from pkport.ir.primitives import PRIMITIVES
from pkport.parallel.debug import numbers
from pkport.parallel.debug.memory import Elements, Item, Place, Watcher, locate
from pkport.parallel.debug.rewrite import HOOKS, Rewriter
from pkport.parallel.request import Request
from pkport.runtime import profiling
from pkport.translator import foreign, hints, source, updates
from pkport.translator.accumulation import kept_type
from pkport.translator.conversions import fits
from pkport.translator.decorators import options_of
from pkport.translator.math_functions import BARE_NAMES
from pkport.translator.site import parameters_of
from pkport.translator.workunit import translate
from pkport.views.view import share


class Total:
    """The accumulator. With no `dtype`, its type follows the terms as they come."""

    def __init__(self, op: str, dtype: DType | None, initial: Any) -> None:
        self.op, self.dtype = PRIMITIVES[op], dtype
        self.kept = dtype and kept_type(op, dtype)
        self.value = None if initial is None else self._converted(initial)

    def _converted(self, value: Any) -> Any:
        if self.kept:
            return numbers.annotated(value, self.kept)
        own = dtypes.as_dtype(np.asarray(value).dtype)
        is_exact = own is dtypes.uint64 or (own.kind == "b" and "bitwise" in self.op.name)
        wide = dtypes.promote(own, dtypes.float64) if own.kind in "fc" else dtypes.int64
        return numbers.stored(value, own if is_exact else wide)

    def _so_far(self, dtype: DType) -> Any:
        return dtype(build.identity(self.op, dtype).value) if self.value is None else self.value

    def read(self) -> Any:
        value = self._so_far(self.kept or dtypes.int64)
        return self.dtype(value) if self.dtype else value

    def combine(self, value: Any, is_subtracted: bool, is_logical: bool) -> Any:
        if is_logical and not isinstance(value, bool | np.bool_):
            raise TypeError(f"`and` and `or` can reduce bools, not {value!r}")
        term, reference = self._converted(value), self.op.reference
        assert reference
        self.value = (np.subtract if is_subtracted else reference)(
            self._so_far(dtypes.as_dtype(term.dtype)), term
        )
        return self.read()

    def overwrite(self, value: Any) -> Any:
        self.value = self._converted(value)
        return self.read()


class Hooks:
    """What rewritten code calls."""

    assigned = staticmethod(numbers.assigned)
    new_set = set
    bare = staticmethod(BARE_NAMES.__getitem__)
    combine: Callable[..., Any]
    overwrite: Callable[..., Any]

    def __init__(self) -> None:
        self.watcher = Watcher()
        self.constants: list[Any] = []
        self._helpers: dict[FunctionType, FunctionType] = {}

    def operate(self, name: str, roles: str, *operands: Any) -> Any:
        return numbers.operate(name, operands, roles)

    def convert(self, value: Any, declared: tuple[DType, bool]) -> Any:
        converted = numbers.annotated(value, declared[0])
        return converted.item() if declared[1] else converted

    def parameter(self, value: Any, declared: tuple[DType, bool]) -> Any:
        return None if value is None else self.convert(value, declared)

    def view(self, value: Any) -> Any:
        return share(array) if isinstance(array := foreign.adapt(value), np.ndarray) else value

    def elements(self, value: Any, place: Place) -> Any:
        array = foreign.adapt(value)
        if (gpu := strided.gpu_of(array)) is not None:
            raise DeviceError.on_host(place.name, gpu, "Debug")
        return Elements(array, place, self.watcher) if isinstance(array, np.ndarray) else value

    def start_update(self, owner: Any, key: Any) -> tuple[Any, Any, Any]:
        return owner, key, owner[key]

    def finish_update(
        self, started: tuple[Any, Any, Any], name: str, value: Any, roles: str
    ) -> None:
        owner, key, old = started
        owner[key] = numbers.operate(name, (old, value), roles)

    def callee(self, function: Any, place: Place, roles: str = "") -> Any:
        if isinstance(function, MethodType) and options_of(function.__func__):
            return MethodType(self.callee(function.__func__, place), function.__self__)
        if options_of(function):
            if function not in self._helpers:
                self._helpers[function] = self.rewritten(function)
            return self._helpers[function]
        if isinstance(function, AtomicFunction):
            return functools.partial(self._atomic, function, place)
        if function is zip or function is enumerate or function is reversed:
            return functools.partial(self._iterate, function, place)
        if function is min or function is max:
            return functools.partial(numbers.extreme, function, roles)
        known = dtypes.as_dtype(function) if isinstance(function, np.dtype) else function
        substitute = numbers.SUBSTITUTES.get(id(known), function)
        if isinstance(function, np.ufunc) or function is pow or function is divmod:
            return functools.partial(numbers.call_operator, substitute, roles)
        return substitute

    def _iterate(self, function: Any, place: Place, /, *args: Any, **keywords: Any) -> Any:
        return function(*(self.elements(each, place) for each in args), **keywords)

    def _atomic(
        self, function: AtomicFunction, place: Place, view: Any, index: Any, *values: Any
    ) -> Any:
        array = foreign.adapt(view)
        found = locate(array, tuple(index) if isinstance(index, list) else index, place)
        self.watcher.holds_lock |= "exchange" in function.__name__
        return function(array, found, *values)

    def _constant(self, value: Any) -> ast.expr:
        self.constants.append(value)
        table = ast.Attribute(ast.Name(HOOKS, ast.Load()), "constants", ast.Load())
        return ast.Subscript(table, ast.Constant(len(self.constants) - 1), ast.Load())

    def rewritten(
        self,
        function: FunctionType,
        accumulator: Callable[[source.FunctionSource], Any] = lambda _: None,
    ) -> FunctionType:
        found = source.find(function)
        code, resolve = function.__code__, functools.partial(_resolve, function)

        def is_bare(name: str) -> bool:
            if name not in BARE_NAMES or name in code.co_varnames + code.co_cellvars:
                return False
            try:
                options = options_of(resolve(ast.Name(name)))
            except LookupError:
                return True
            return bool(options and options.is_workunit)

        with source.deep_trees():
            found = dataclasses.replace(found, node=copy.deepcopy(found.node))
            node = Rewriter(
                found, resolve, is_bare, self._constant, _declared(function), accumulator(found)
            ).function()
        new_code = source.compile_like(node, code, (HOOKS,))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True)) | {
            HOOKS: CellType(self)
        }
        closure = tuple(cells[name] for name in new_code.co_freevars)
        result = FunctionType(new_code, function.__globals__, None, function.__defaults__, closure)
        result.__kwdefaults__ = function.__kwdefaults__
        return result


def _resolve(function: Any, node: ast.expr) -> Any:
    code = function.__code__
    try:
        match node:
            case ast.Attribute(base, name):
                return getattr(_resolve(function, base), name)
            case ast.Name(name) if name in code.co_freevars:
                return (function.__closure__ or ())[code.co_freevars.index(name)].cell_contents
            case ast.Name(name) if name not in code.co_varnames + code.co_cellvars:
                return (
                    function.__globals__ if name in function.__globals__ else function.__builtins__
                )[name]
    except (AttributeError, ValueError):
        pass
    raise LookupError


def _declared(function: FunctionType) -> dict[str, Any]:
    resolve = functools.partial(_resolve, function)
    return {
        name: hints.evaluate(ast.Constant(each), resolve) if isinstance(each, str) else each
        for name, each in function.__annotations__.items()
    }


def _items(begin: Item, end: Item) -> Iterator[Item]:
    """`itertools.product` would first list every index of each axis."""
    if not begin:
        return iter([()])
    return ((k, *rest) for k in range(begin[0], end[0]) for rest in _items(begin[1:], end[1:]))


def _accumulator_type(request: Request, declared: Any) -> DType | None:
    """Translating also checks the arguments. What cannot be compiled may still be debugged."""
    try:
        accumulator = translate(request.site()).kernel.accumulator
    except KernelTypeError:
        raise
    except TranslationError:
        return hints.scalar_type(declared)
    return accumulator.results[0] if accumulator else None


def _require_fit(function: FunctionType, name: str, annotation: Any, value: Any) -> None:
    """Translating leaves this check of an argument to the compiled kernel."""
    dtype, value = hints.scalar_type(annotation), numbers.plain(value)
    if dtype and dtype.is_integer and isinstance(value, int | np.integer):
        if not fits(int(value), dtype):
            subject = f"argument '{name}' of workunit '{function.__name__}'"
            raise OverflowError(f"{subject}: {value} out of bounds for {dtype}")


def run(request: Request) -> Any:
    names, hooks = parameters_of(request.site()), Hooks()
    declared = _declared(names.function)
    of_total = declared.get((*names.accumulators, "")[0])
    dtype = _accumulator_type(request, of_total)
    _require_fit(names.function, "initial_value", of_total, (*request.extras, request.initial)[0])
    for name, value in request.keywords.items():
        _require_fit(names.function, name, declared.get(name), value)
    totals: list[Total] = []

    def accumulator(found: source.FunctionSource) -> Any:
        if not names.accumulators:
            return None
        resolve = functools.partial(_resolve, names.function)
        forms = updates.find(found, names.accumulators[0], resolve, any_form=False)
        totals.append(total := Total(forms.op, dtype, (*request.extras, request.initial)[0]))
        hooks.combine, hooks.overwrite = total.combine, total.overwrite
        return names.accumulators[0], forms, request.pattern is Pattern.SCAN

    function = hooks.rewritten(names.function, accumulator)
    receiver = [request.work.__self__] if names.receiver else []
    final = [True] * (request.pattern is Pattern.SCAN)
    keywords = {name: foreign.adapt(value) for name, value in request.keywords.items()}
    for name, value in keywords.items():
        if (gpu := strided.gpu_of(value)) is not None:
            raise DeviceError.on_host(name, gpu, "Debug")
    is_empty = any(map(int.__eq__, request.begin, request.end))
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        for item in () if is_empty else _items(request.begin, request.end):
            hooks.watcher.item, hooks.watcher.holds_lock = item, False
            function(*receiver, *item, *(total.read() for total in totals), *final, **keywords)
        result = totals[0].read().item() if totals else None
    size = sum(value.nbytes for value in keywords.values() if isinstance(value, np.ndarray))
    profiling.count_launch(request.label, request.work, time.perf_counter() - start, size)
    return result
