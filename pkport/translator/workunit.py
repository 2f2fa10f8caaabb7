"""Translates a workunit for the arguments of one launch."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

from pkport.dtypes import DType, int64
from pkport.errors import TranslationError
from pkport.ir.analysis import written_arrays
from pkport.ir.nodes import Kernel, Pattern, Statement, Var
from pkport.translator import helpers, hints, source, updates
from pkport.translator.accumulation import Accumulation
from pkport.translator.conversions import narrowed, scalar
from pkport.translator.decorators import MARK, Options, options_of
from pkport.translator.emitter import Emitter, Unreachable, close_gaps
from pkport.translator.frame import Frame
from pkport.translator.reads import Expect, Read, Reads
from pkport.translator.values import NONE, Host, Literal, Number, Value, describe, is_number

_ROLES = {
    Pattern.FOR: (),
    Pattern.REDUCE: ("the accumulator",),
    Pattern.SCAN: ("the accumulator", "the final-pass flag"),
}
_KINDS = "buifc"


@dataclass(frozen=True)
class Site:
    """What a launch asks of a workunit."""

    work: Any
    pattern: Pattern
    rank: int
    keywords: Mapping[str, Any]
    initial: Any = None
    in_order: bool = False


@dataclass(frozen=True)
class Translation:
    kernel: Kernel
    reads: list[Read]


@dataclass(frozen=True)
class Parameters:
    """A workunit's parameter names, by their role."""

    function: FunctionType
    options: Options
    receiver: list[str]  # `self`, for a method
    indexes: list[str]
    special: list[str]  # the accumulator, then a scan's flag
    users: list[str]


def parameters_of(site: Site) -> Parameters:
    """Raises TypeError unless the launch's keywords are those that the workunit takes."""
    is_method = isinstance(site.work, MethodType)
    function = site.work.__func__ if is_method else site.work
    options = options_of(function)
    if not (options and options.is_workunit):
        name = getattr(function, "__qualname__", None) or type(function).__name__
        raise TypeError(f"'{name}' is not a workunit; decorate a function with @pk.workunit")
    title = f"workunit '{function.__name__}'"
    found = inspect.signature(function, follow_wrapped=False).parameters
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in found.values()):
        raise TypeError(f"{title} cannot take *args or **kwargs; name each parameter")
    names = list(found)
    after_indexes = is_method + site.rank
    leading = after_indexes + len(_ROLES[site.pattern])
    if len(names) < leading or not set(names[:leading]).isdisjoint(site.keywords):
        roles = ", then ".join(
            ("an index" if site.rank == 1 else f"{site.rank} indexes", *_ROLES[site.pattern])
        )
        raise TypeError(
            f"for this launch, the first parameters of {title} must be {roles}, "
            f"with no keyword for them; it takes ({', '.join(names)})"
        )
    for name in site.keywords:
        if name not in names:
            raise TypeError(f"{title} has no parameter '{name}'; it takes ({', '.join(names)})")
    for name in names[leading:]:
        if name not in site.keywords and found[name].default is inspect.Parameter.empty:
            raise TypeError(f"{title} is missing its argument '{name}'; pass it as {name}=...")
    groups = names[:is_method], names[is_method:after_indexes], names[after_indexes:leading]
    return Parameters(function, options, *groups, names[leading:])


def translate(site: Site) -> Translation:
    parameters = parameters_of(site)
    found = source.find(parameters.function)
    # An accumulator starts as a Python int, and takes on the type of what is added to it.
    tried: list[tuple[DType, bool]] = [(int64, True)]
    try:
        while True:
            translation, wanted = _attempt(site, parameters, found, tried[-1])
            if wanted is None or wanted == tried[-1] or wanted in tried[1:]:
                return translation
            tried.append(wanted)
    except RecursionError:
        raise TranslationError.at(
            found.position(found.node),
            "this workunit is nested too deeply to translate",
            "Split its longest expression, or its longest chain of elif.",
        ) from None


def _attempt(
    site: Site, parameters: Parameters, found: source.FunctionSource, guess: tuple[DType, bool]
) -> tuple[Translation, tuple[DType, bool] | None]:
    options = parameters.options
    out = Emitter(found.position(found.node), checked=options.checked, contract=options.contract)
    reads = Reads()
    function: Value | None = Host(site.work, 0, "self")
    assert isinstance(function, Host)
    receiver = reads.method_receiver(function)
    if receiver:
        function = reads.attribute(function, "__func__")
        assert isinstance(function, Host)
    reads.opaque(function, MARK, Expect.EQUAL)
    frame = Frame(out, reads, helpers.inline, function, found)
    declared = helpers.declared_types(frame)
    indexes = tuple(Var(name, int64) for name in parameters.indexes)
    setup: list[Statement] = []
    initial = None

    with out.into() as body, contextlib.suppress(Unreachable):
        if receiver:
            frame.assign(parameters.receiver[0], receiver)
        if parameters.special:
            frame.accumulation = _accumulation(site, frame, parameters.special[0], declared, guess)
            if start := reads.initial(site.initial):
                if not is_number(start):
                    raise TypeError(f"the initial value must be a number, not {describe(start)}")
                with out.into(setup):
                    _check_argument(
                        frame, "initial_value", declared.get(parameters.special[0]), start
                    )
                    initial = frame.accumulation.converted(out, start)
        for name in parameters.users:
            annotation = declared.get(name)
            if name in site.keywords:
                value = reads.keyword(name, site.keywords[name], hints.scalar_type(annotation))
            else:
                value = helpers.default(frame, name)
            with out.into(setup):
                _check_argument(frame, name, annotation, value)
            helpers.bind(frame, name, annotation, value)
        for index in indexes:
            helpers.bind(frame, index.name, declared.get(index.name), Number(index, weak=True))
        for name in parameters.special[1:]:
            # The transforms derive a scan's other pass from this one.
            helpers.bind(frame, name, None, Literal(True))
        helpers.run_body(frame)

    statements = close_gaps(body)
    kernel = Kernel(
        name=parameters.function.__name__,
        pattern=site.pattern,
        indexes=indexes,
        spans=tuple(Var(f"{index.name}_span", int64) for index in indexes),
        parameters=tuple(reads.parameters),
        body=statements,
        setup=close_gaps(setup),
        accumulator=frame.accumulation.describe(initial) if frame.accumulation else None,
        overlap=reads.finish(written_arrays(statements)),
    )
    accumulation = frame.accumulation
    wanted = accumulation.wanted_type() if accumulation and not accumulation.is_declared else None
    return Translation(kernel, reads.program), wanted


def _accumulation(
    site: Site, frame: Frame, name: str, declared: Mapping[str, Any], guess: tuple[DType, bool]
) -> Accumulation:
    any_form = site.in_order and site.initial is not None
    found = updates.find(frame.source, name, frame.outer_object, any_form=any_form)
    dtype = hints.scalar_type(declared.get(name))
    may_read = site.in_order or site.pattern is Pattern.SCAN
    kind, weak = (dtype, False) if dtype else guess
    return Accumulation(name, found, kind, weak, bool(dtype), may_read)


def _check_argument(frame: Frame, name: str, annotation: Any, value: Value) -> None:
    subject = f"argument '{name}' of workunit '{frame.source.node.name}'"
    if problem := helpers.mismatch(annotation, value):
        raise TypeError(f"{subject} {problem}")
    dtype = hints.scalar_type(annotation)
    if dtype is None or value == NONE:
        return
    given = frame.at_run_time(scalar(frame.out, value)) if is_number(value) else value
    rank = _KINDS.index("i" if dtype.kind in "bu" else dtype.kind)
    if not isinstance(given, Number) or _KINDS.index(given.dtype.kind) > rank:
        raise TypeError(f"{subject} is annotated {dtype}, but got {describe(given)}")
    if dtype.is_integer and given.dtype.is_integer:
        narrowed(frame.out, given.expr, dtype, f"{subject}: ")
