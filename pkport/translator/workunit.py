"""Translates a workunit for the arguments of one launch."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pkport.analysis.effects import written_arrays
from pkport.dtypes import int64
from pkport.ir.depth import deep_trees
from pkport.ir.hierarchy import TeamMember
from pkport.ir.nodes import Accumulator, Kernel, Pattern, RaceChecks, Statement, Storage, Team, Var
from pkport.translator.binding import classes, type_hints
from pkport.translator.binding.launch_site import (
    DESTINATION,
    LaunchSite,
    ParameterRoles,
    is_destination,
    parameters_of,
)
from pkport.translator.binding.reads import Expect, ReadRecorder, ReadSource, RecordedRead
from pkport.translator.builder import IRBuilder, RetryState, Unreachable, close_gaps
from pkport.translator.frame import Frame, KernelContext
from pkport.translator.language import (
    inlining,
    lists,
)
from pkport.translator.language.conversions import narrow, scalar
from pkport.translator.library import randoms
from pkport.translator.parallelism import (
    lost_updates,
    nested,  # noqa: F401
    reductions,
)
from pkport.translator.parallelism.accumulation import Accumulation, AccumulatorLeaf, Guess
from pkport.translator.source.decorators import MARK, Options
from pkport.translator.values import (
    NONE,
    Literal,
    Number,
    PythonObject,
    TeamValue,
    TupleValue,
    Value,
    describe,
    is_number,
)

MOST_ACCUMULATOR_WORDS = 32
_KINDS = "buifc"


@dataclass(frozen=True)
class KernelOrigin:
    """What the user wrote for a kernel."""

    qualified_name: str
    options: Options
    definitions: tuple[ast.FunctionDef, ...]  # of the workunit and of the functions that it calls


@dataclass(frozen=True)
class Translation:
    kernel: Kernel
    reads: list[RecordedRead]
    # Turns the accumulators' numbers into the launch's result; None where that is the one number.
    shape_result: Callable[[Sequence[Any]], Any] | None = None
    returns: bool = True  # False where Views take every result
    origin: KernelOrigin | None = None  # None for a kernel that was built in the IR


@deep_trees()
def translate(site: LaunchSite) -> Translation:
    attempt = functools.partial(_attempt, site, parameters_of(site), learnt := RetryState())
    while True:
        try:
            return reductions.until_types_settle(attempt)
        except randoms.NoStreamsError:
            learnt.draws = True
        except lists.WiderListError:
            pass


def _open(site: LaunchSite, parameters: ParameterRoles, learnt: RetryState) -> Frame:
    options, found = parameters.options, parameters.source
    out = IRBuilder(
        found.position(found.node), learnt, checked=options.checked, contract=options.contract
    )
    reads = ReadRecorder(set(options.atomic))
    names = parameters.indexes if site.team_size is None else ["league_rank"]
    indexes = tuple(Var(name, int64) for name in names)
    context = KernelContext(
        out, reads, inlining.inline, indexes, tuple(Var(f"{name}_span", int64) for name in names)
    )
    if site.team_size is not None:
        context.team = Team.new(is_solo=site.team_size == 1)
        reads.parameters += context.team.parameters
    function: Value | None = PythonObject(site.work, 0, "self")
    assert isinstance(function, PythonObject)
    if isinstance(receiver := reads.method_receiver(function), PythonObject):
        context.receiver = receiver
        members = options.atomic | classes.members_of(type(receiver.value)).atomic
        reads.atomic |= {f"self.{name}" for name in members}
    if receiver:
        function = reads.attribute(function, "__func__")
        assert isinstance(function, PythonObject)
    if hasattr(parameters.function, MARK):
        reads.opaque(function, MARK, Expect.EQUAL)
    frame = Frame(context, function, found)
    if receiver:
        with out.into(context.preamble):
            frame.assign(parameters.receiver[0], receiver)
    return frame


def _attempt(
    site: LaunchSite, parameters: ParameterRoles, learnt: RetryState, guesses: Iterator[Guess]
) -> tuple[Translation, Sequence[Accumulation]]:
    frame = _open(site, parameters, learnt)
    context, out = frame.context, frame.out
    declared = inlining.declared_types(frame)
    wishes = _wishes(site, frame, len(parameters.accumulators))
    may_read = site.in_order or site.pattern is Pattern.SCAN
    accumulations = [
        reductions.begin(
            frame,
            name,
            declared.get(name),
            wish,
            guesses,
            may_read=may_read,
            any_form=site.in_order and bool(wish.initial),
        )
        for name, wish in zip(parameters.accumulators, wishes, strict=True)
    ]
    total: Accumulator | None = (
        reductions.described(frame, accumulations) if accumulations else None
    )
    finish: list[Statement] = []
    for accumulation, wish in zip(accumulations, wishes, strict=True):
        with out.into(context.setup), contextlib.suppress(Unreachable):
            if wish.initial and isinstance(accumulation.shape, AccumulatorLeaf):
                if not is_number(wish.initial):
                    raise TypeError(
                        f"the initial value must be a number, not {describe(wish.initial)}"
                    )
                _check_argument(
                    frame, "initial_value", declared.get(accumulation.name), wish.initial
                )
            if wish.initial:
                accumulation.set(out, wish.initial)
        with out.into(finish):
            reductions.unscale(out, accumulation)
            if wish.destination:
                reductions.store_result(frame, accumulation, wish.destination)
    if (
        total
        and sum(-(-var.dtype.itemsize // 8) for var in total.variables) > MOST_ACCUMULATOR_WORDS
    ):
        out.refuse(
            f"a launch's accumulators hold at most {MOST_ACCUMULATOR_WORDS} numbers",
            "Use atomics on a View.",
        )

    if learnt.draws:
        randoms.start_streams(frame)
    with lists.widening(out), out.into() as body, contextlib.suppress(Unreachable):
        _bind_parameters(site, parameters, frame, declared)
        inlining.run_body(frame)

    for each in () if site.is_distributed else frame.reads.parameters:
        if getattr(each, "windows", None):
            raise TypeError(
                f"'{each.name}' is spread over ranks. Launch with pkport.distributed's "
                f"parallel_for or parallel_reduce, or pass {each.name}.local."
            )
    statements, ending = close_gaps(context.preamble + body), close_gaps(finish)
    written = {
        array for array in written_arrays(statements + ending) if array.storage is Storage.PARAMETER
    }
    kernel = Kernel(
        name=parameters.function.__name__,
        pattern=site.pattern,
        indexes=context.indexes,
        spans=context.spans,
        parameters=tuple(frame.reads.parameters),
        body=statements,
        setup=close_gaps(context.setup),
        accumulator=total,
        overlap=frame.reads.finish(written),
        finish=ending,
        team=context.team,
        race_checks=RaceChecks.ALL if parameters.options.checked else RaceChecks.CERTAIN,
    )
    shape_result = reductions.result_shaper([each.shape for each in accumulations])
    returns = not all(wish.destination for wish in wishes)
    origin = _origin(parameters, frame)
    return Translation(kernel, frame.reads.recorded, shape_result, returns, origin), accumulations


def _origin(parameters: ParameterRoles, frame: Frame) -> KernelOrigin:
    helpers = (
        source.node
        for function, (source, _) in frame.context.helpers.items()
        if not str(function.__module__).startswith("pkport.")
    )
    name = parameters.function.__code__.co_qualname
    return KernelOrigin(name, parameters.options, (parameters.source.node, *helpers))


def _wishes(site: LaunchSite, frame: Frame, count: int) -> list[reductions.ReductionRequest]:
    if not count:
        return []
    wishes = []
    for k, extra in enumerate(site.extras):
        is_view = is_destination(extra)
        value = frame.reads.extra(
            k,
            extra,
            "result" if is_view else "reducer" if reductions.is_reducer(extra) else "initial_value",
        )
        if isinstance(value, PythonObject) and reductions.is_reducer(extra):
            wishes.append(reductions.wish_of(frame, value))
        else:
            wishes.append(
                reductions.ReductionRequest(destination=value)
                if is_view
                else reductions.ReductionRequest(initial=None if value == NONE else value)
            )
    wishes = wishes or [reductions.ReductionRequest()] * count
    if initial := frame.reads.initial(site.initial):
        initials = initial.items if count > 1 and isinstance(initial, TupleValue) else [initial]
        if len(initials) != count:
            raise TypeError(
                f"initial_value needs a tuple with a value for each of the {count} accumulators"
            )
        wishes = [
            reductions.ReductionRequest(wish.reducer, each, wish.destination)
            for wish, each in zip(wishes, initials, strict=True)
        ]
    return wishes


def _bind_parameters(
    site: LaunchSite, parameters: ParameterRoles, frame: Frame, declared: dict[str, Any]
) -> None:
    context, reads = frame.context, frame.reads
    for name in parameters.users:
        annotation = declared.get(name)
        if isinstance(annotation, type_hints.ConstAnnotation):
            value: Value = _constant(site, frame, name, annotation)
        elif name in site.keywords:
            value = reads.keyword(name, site.keywords[name], type_hints.scalar_type(annotation))
        else:
            value = inlining.default(frame, name)
        with frame.out.into(context.setup):
            _check_argument(frame, name, annotation, value)
        inlining.bind(frame, name, annotation, value)
        context.arguments.append(value)
    arguments = dict(zip(parameters.users, context.arguments, strict=True))
    if site.pattern is Pattern.FOR:
        lost_updates.require_no_accumulator(frame, arguments, declared)
    for name, value in arguments.items():
        lost_updates.require_used(frame, name, value)
    if site.extras and not parameters.accumulators:
        frame.outer_names[DESTINATION] = reads.extra(0, site.extras[0], "view")
    for name, index in zip(parameters.indexes, context.indexes, strict=True):
        given = TeamValue() if context.team else Number(index, weak=True)
        if declared.get(name) is TeamMember and not context.team:
            raise TypeError(f"'{name}' is annotated TeamMember, so the launch needs a TeamPolicy")
        if context.team and type_hints.scalar_type(declared.get(name)):
            raise TypeError(f"under a TeamPolicy, '{name}' is a TeamMember, and not an index")
        inlining.bind(frame, name, declared.get(name), given)
        lost_updates.require_used(frame, name, given)
    for name in parameters.final:
        # The transforms derive a scan's other pass from this one.
        inlining.bind(frame, name, None, Literal(True))


def _constant(
    site: LaunchSite, frame: Frame, name: str, annotation: type_hints.ConstAnnotation
) -> Value:
    """Each value of a `pk.Const` parameter has a kernel of its own."""
    if name in site.keywords:
        value = frame.reads.constant(0, ReadSource.KEYWORD, name, site.keywords[name])
    else:
        function, code = frame.function.value, frame.function.value.__code__
        is_named = name in (function.__kwdefaults__ or {})
        defaults = frame.reads.opaque(
            frame.function, "__kwdefaults__" if is_named else "__defaults__"
        )
        key = name if is_named else code.co_varnames.index(name) - code.co_argcount
        value = frame.reads.constant(defaults.slot or 0, ReadSource.ITEM, key, defaults.value[key])
    plain = value.item() if hasattr(value, "item") else value
    kind = annotation.element or type(plain)
    if type(plain) not in {int: (bool, int), float: (bool, int, float), bool: (bool,)}.get(
        kind, ()
    ):
        raise TypeError(
            f"argument '{name}' is annotated Const[{kind.__name__}], but got {value!r:.60}"
        )
    return Literal(kind(plain), name)


def _check_argument(frame: Frame, name: str, annotation: Any, value: Value) -> None:
    subject = f"argument '{name}' of workunit '{frame.source.node.name}'"
    if problem := inlining.mismatch(annotation, value):
        raise TypeError(f"{subject} {problem}")
    dtype = type_hints.scalar_type(annotation)
    if dtype is None or value == NONE:
        return
    given = frame.at_run_time(scalar(frame.out, value)) if is_number(value) else value
    rank = _KINDS.index("i" if dtype.kind in "bu" else dtype.kind)
    if not isinstance(given, Number) or _KINDS.index(given.dtype.kind) > rank:
        raise TypeError(f"{subject} is annotated {dtype}, but got {describe(given)}")
    if dtype.is_integer and given.dtype.is_integer:
        narrow(frame.out, given.expr, dtype, f"{subject}: ")
