"""Decides what a call calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType

from pkport.ir.intrinsics import AtomicFunction
from pkport.translator import atomics, hints, math_functions, python_functions, registry
from pkport.translator.conversions import stored
from pkport.translator.decorators import options_of
from pkport.translator.frame import Frame
from pkport.translator.values import Host, Method, Number, Value, describe


def _astype(frame: Frame, value: Value, dtype: Value, /) -> Value:
    found = hints.scalar_type(frame.reads.pin(dtype)) if isinstance(dtype, Host) else None
    if found is None:
        frame.out.wrong_type(f"{describe(dtype)} is no dtype", "Pass one such as np.float32.")
    return Number(stored(frame.out, value, found))


_METHODS: dict[str, registry.Handler] = {
    "extent": python_functions.extent,
    "rank": python_functions.rank,
    "conjugate": python_functions.conjugate,
    "conj": python_functions.conjugate,
    "item": python_functions.item,
    "astype": _astype,
}


def call(
    frame: Frame, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    out = frame.out
    if isinstance(callee, Method):
        handler = _METHODS[callee.name]
        return registry.invoke(frame, handler, callee.name, (callee.receiver, *args), keywords)
    if not isinstance(callee, Host):
        out.wrong_type(f"{describe(callee)} cannot be called", "Index Views with [...].")
    if isinstance(callee.value, MethodType):
        function, receiver = unbind(frame, callee)
        return call(frame, function, (receiver, *args), keywords)
    if options := options_of(callee.value):
        if options.is_workunit:
            out.refuse(
                f"'{callee.name}' is a workunit, which only a launch can run",
                "Move the shared code into a @pk.function.",
            )
        return frame.inline(frame, callee, args, keywords)
    known = frame.reads.pin(callee)
    if isinstance(known, AtomicFunction) and not keywords:
        return atomics.call(out, known, args)
    if found := registry.handler_of(known):
        return registry.invoke(frame, found, callee.name, args, keywords)
    if isinstance(known, FunctionType) and known.__module__ == frame.function.value.__module__:
        remedy = "Decorate it with @pk.function."
    elif known is breakpoint:
        remedy = "Launch on the Debug space: set PKPORT_SPACE=Debug."
    else:
        remedy = "It can call @pk.function helpers, and the scalar functions of math and NumPy."
    out.refuse(f"a workunit cannot call '{callee.name}'", remedy)


def unbind(frame: Frame, method: Host) -> tuple[Value, Value]:
    function, receiver = (frame.reads.attribute(method, name) for name in ("__func__", "__self__"))
    assert function and receiver
    return function, receiver


def outer_name(frame: Frame, name: str) -> Value:
    """A name that is no local: what Python finds or, failing that, a math function."""
    found = frame.reads.name(frame.function, frame.mangled(name))
    options = options_of(found.value) if isinstance(found, Host) else None
    if name in math_functions.BARE_NAMES and (found is None or (options and options.is_workunit)):
        return Host(math_functions.BARE_NAMES[name], None, name)
    if found is None:
        frame.out.refuse(f"name '{name}' is not defined", "Define it, or pass it as an argument.")
    return found
