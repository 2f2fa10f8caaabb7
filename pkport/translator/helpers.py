"""Calls of `@pk.function` helpers, each expanded in place for the types at that call."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from pkport.translator import hints, source, statements
from pkport.translator.frame import Frame
from pkport.translator.reads import Expect
from pkport.translator.scopes import RESULT
from pkport.translator.values import NONE, ArrayRef, Group, Host, Value, describe


def inline(
    caller: Frame, function: Host, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    out = caller.out
    outer: Frame | None = caller
    while outer:
        if outer.function.value is function.value:
            out.refuse(
                f"'{function.name}' calls itself, and a workunit has no stack", "Write a loop."
            )
        outer = outer.caller
    found = source.find(function.value)
    frame = Frame(out, caller.reads, inline, function, found, caller, out.position)
    signature = inspect.signature(function.value, follow_wrapped=False)
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        out.wrong_type(f"{function.name}(): {error}", "Match its parameters.")
    declared = declared_types(frame)
    frame.result = declared.get("return")
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            out.refuse(f"'{function.name}' takes **{name}", "Name each parameter.")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            value: Value = Group(given.get(name, ()))
        else:
            value = given[name] if name in given else default(frame, name)
        if problem := mismatch(declared.get(name), value):
            out.wrong_type(f"{function.name}(): '{name}' {problem}", "Change one or the other.")
        bind(frame, name, declared.get(name), value)
    return run_body(frame)


def run_body(frame: Frame) -> Value:
    with statements.block(frame, frame.returns):
        statements.translate_all(frame, frame.source.node.body)
        # Falling off the end gives None, which is an error only if the caller uses it.
        frame.result = None
        statements.leave(frame, NONE)
    return frame.scope[RESULT].value


def declared_types(frame: Frame) -> dict[str, Any]:
    """The annotations of the parameters and the result."""
    if not frame.function.value.__annotations__:
        return {}
    # Closures of one `def` may differ in these.
    written = frame.reads.opaque(frame.function, "__annotations__", Expect.EQUAL).value
    return {
        name: frame.annotation(ast.Constant(each)) if isinstance(each, str) else each
        for name, each in written.items()
    }


def default(frame: Frame, name: str) -> Value:
    """A parameter's default value, which is read at each launch like a global."""
    function, code = frame.function.value, frame.function.value.__code__
    key: int | str = name
    if name not in (function.__kwdefaults__ or {}):
        key = code.co_varnames.index(name) - code.co_argcount
    holder = frame.reads.opaque(frame.function, "__kwdefaults__" if key == name else "__defaults__")
    found = frame.reads.item(holder, key, name)
    assert found
    return found


def mismatch(annotation: Any, value: Value) -> str | None:
    """How `value` fails to be the View that `annotation` asks for."""
    wanted = hints.view_type(annotation)
    if not wanted or (isinstance(value, ArrayRef) and wanted.admits(value.rank, value.array.dtype)):
        return None
    return f"is annotated {wanted}, but got {describe(value)}"


def bind(frame: Frame, name: str, annotation: Any, value: Value) -> None:
    if value != NONE and (dtype := hints.scalar_type(annotation)):
        frame.declared[name] = dtype, annotation is int
    frame.assign(name, value)
