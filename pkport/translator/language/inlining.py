"""Calls of helpers and inner functions, each expanded in place for the types at that call."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from pkport.ir.nodes import Const
from pkport.translator.binding import type_hints
from pkport.translator.binding.reads import Expect
from pkport.translator.frame import Frame
from pkport.translator.language import statements
from pkport.translator.language.conversions import number
from pkport.translator.language.ssa import RESULT, Binding
from pkport.translator.parallelism import lost_updates
from pkport.translator.source import loading, local_names
from pkport.translator.values import (
    NONE,
    ArrayRef,
    Closure,
    Number,
    PythonObject,
    TupleValue,
    Value,
    describe,
    is_number,
)


def open_frame(caller: Frame, function: PythonObject | Closure) -> Frame:
    out = caller.out
    if isinstance(function, Closure):
        found = dataclasses.replace(function.frame.source, node=function.node)
        frame = Frame(
            caller.context, function.frame.function, found, caller, out.position, function.frame
        )
    else:
        frame = Frame(
            caller.context, function, _looked_up(caller, function)[0], caller, out.position
        )
    outer: Frame | None = caller
    while outer:
        if outer.source.node is frame.source.node and outer.function.value is frame.function.value:
            out.refuse(
                f"'{frame.source.node.name}' calls itself, and a workunit has no stack",
                "Write a loop.",
            )
        outer = outer.caller
    return frame


def _looked_up(
    frame: Frame, helper: PythonObject
) -> tuple[loading.FunctionSource, inspect.Signature]:
    """Once for each kernel, since finding a source reads its whole file."""
    known, function = frame.context.helpers, helper.value
    if function not in known:
        known[function] = loading.find(function), inspect.signature(function, follow_wrapped=False)
    return known[function]


def _signature(frame: Frame, function: PythonObject | Closure) -> inspect.Signature:
    if isinstance(function, PythonObject):
        return _looked_up(frame, function)[1]
    args, kinds = function.node.args, inspect.Parameter
    groups = (
        (args.posonlyargs, kinds.POSITIONAL_ONLY),
        (args.args, kinds.POSITIONAL_OR_KEYWORD),
        ([args.vararg] if args.vararg else [], kinds.VAR_POSITIONAL),
        (args.kwonlyargs, kinds.KEYWORD_ONLY),
    )
    return inspect.Signature(
        [inspect.Parameter(each.arg, kind) for group, kind in groups for each in group]
    )


def inline(
    caller: Frame,
    function: PythonObject | Closure,
    args: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    out, frame, signature = caller.out, open_frame(caller, function), _signature(caller, function)
    title = function.name if isinstance(function, PythonObject) else function.node.name
    try:
        given = signature.bind(*args, **keywords).arguments
    except TypeError as error:
        out.wrong_type(f"{title}(): {error}", "Match its parameters.")
    declared = declared_types(frame)
    frame.result = declared.get("return")
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            out.refuse(f"'{title}' takes **{name}", "Name each parameter.")
        elif parameter.kind is parameter.VAR_POSITIONAL:
            value: Value = TupleValue(given.get(name, ()))
        else:
            value = given[name] if name in given else default(frame, name)
        if problem := mismatch(declared.get(name), value):
            out.wrong_type(f"{title}(): '{name}' {problem}", "Change one or the other.")
        lost_updates.require_used(frame, name, value)
        bind(frame, name, declared.get(name), value)
    return run_body(frame)


def run_body(frame: Frame) -> Value:
    frame.out.count_expansion()
    with statements.block(frame, frame.returns):
        statements.translate_all(frame, frame.source.node.body)
        # Falling off the end gives None, which is an error only if the caller uses it.
        frame.result = None
        statements.leave(frame, NONE)
    return frame.scope.pop(RESULT).value


def declared_types(frame: Frame) -> dict[str, Any]:
    """The annotations of the parameters and the result."""
    if frame.enclosing:
        node = frame.source.node
        nodes = {each.arg: each.annotation for each in local_names.parameters(node)} | {
            "return": node.returns
        }
        return {name: frame.enclosing.annotation(each) for name, each in nodes.items() if each}
    if not frame.function.value.__annotations__:
        return {}
    # Closures of one `def` may differ in these.
    written = frame.reads.opaque(frame.function, "__annotations__", Expect.EQUAL).value
    own_class = local_names.enclosing_class(frame.function.value.__code__)
    return {
        name: frame.annotation(ast.Constant(each)) if isinstance(each, str) else each
        for name, each in written.items()
        if not (isinstance(each, str) and each.strip("'\"") == own_class)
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
    wanted = type_hints.view_type(annotation)
    if not wanted or (isinstance(value, ArrayRef) and wanted.admits(value.rank, value.array.dtype)):
        return None
    return f"is annotated {wanted}, but got {describe(value)}"


def bind(frame: Frame, name: str, annotation: Any, value: Value) -> None:
    if isinstance(annotation, type_hints.ConstAnnotation) and is_number(value):
        found = number(frame.out, value)
        if isinstance(found.expr, Const):
            frame.scope[frame.key(name)] = Binding(Number(found.expr, found.weak))
            return
    if value != NONE and (dtype := type_hints.scalar_type(annotation)):
        frame.declared[name] = dtype, annotation is int
    frame.expected = annotation
    frame.assign(name, value)
    frame.expected = None
