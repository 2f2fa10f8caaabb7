"""Translates a workunit for the arguments of one launch."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pkport.analysis.effects import written_arrays
from pkport.dtypes import int64
from pkport.ir.depth import deep_trees
from pkport.ir.hierarchy import TeamMember
from pkport.ir.nodes import Kernel, Pattern, RaceChecks, Statement, Storage, Team, Var
from pkport.translator.binding import classes, type_hints
from pkport.translator.binding.launch_site import (
    DESTINATION,
    LaunchSite,
    ParameterRoles,
    is_destination,
    parameters_of,
)
from pkport.translator.binding.reads import Expect, ReadRecorder, ReadSource, RecordedRead
from pkport.translator.builder import IRBuilder, Retry, RetryState, Unreachable, close_gaps
from pkport.translator.digests import source_digest
from pkport.translator.frame import Frame, KernelContext
from pkport.translator.language import inlining, lists
from pkport.translator.language.conversions import narrow, scalar
from pkport.translator.library import randoms
from pkport.translator.limits import MOST_ACCUMULATOR_WORDS
from pkport.translator.parallelism import lost_updates, reductions
from pkport.translator.parallelism.accumulation import Accumulation, AccumulatorLeaf, Guess
from pkport.translator.parallelism.reductions import ReductionRequest
from pkport.translator.short_rows import specialize_short_rows
from pkport.translator.source.decorators import MARK
from pkport.translator.values import (
    NONE,
    Literal,
    Number,
    PythonObject,
    TeamValue,
    TupleValue,
    Value,
    describe,
    is_array,
    is_number,
)

_KINDS = "buifc"
_CONST_TAKES = {bool: (bool,), int: (bool, int), float: (bool, int, float)}


@dataclass(frozen=True)
class Translation:
    kernel: Kernel
    reads: list[RecordedRead]
    # Turns the accumulators' numbers into the launch's result; None where that is the one number.
    shape_result: Callable[[Sequence[Any]], Any] | None = None
    returns: bool = True  # False where Views take every result
    total_shapes: tuple[tuple[int, ...], ...] = ()  # of each accumulator; empty unless an array
    constants: Sequence[tuple[Any, str, Any]] = ()  # see ReadRecorder


@deep_trees()
def translate(site: LaunchSite) -> Translation:
    attempt = functools.partial(_attempt, site, parameters_of(site), RetryState())
    while True:
        with contextlib.suppress(Retry):
            return reductions.until_types_settle(attempt)


def _open_frame(site: LaunchSite, roles: ParameterRoles, retry: RetryState) -> Frame:
    options, source = roles.options, roles.source
    position = source.position(source.node)
    reads = ReadRecorder(options.atomic)
    out = IRBuilder(position, retry, reads, checked=options.checked, contract=options.contract)
    names = roles.indexes if site.team_size is None else ["league_rank"]
    indexes = tuple(Var(name, int64) for name in names)
    spans = tuple(Var(f"{name}_span", int64) for name in names)
    context = KernelContext(out, reads, inlining.inline, indexes, spans)
    if site.team_size is not None:
        context.team = Team.new(is_solo=site.team_size == 1)
        reads.parameters += context.team.parameters
    work = PythonObject(site.work, 0, "self")
    receiver = reads.attribute(work, "__self__") if roles.receiver else None
    if isinstance(receiver, PythonObject):
        context.receiver = receiver
        members = options.atomic | classes.atomic_members(receiver.value)
        reads.atomic |= {f"self.{name}" for name in members}
    function = reads.attribute(work, "__func__") if receiver else work
    assert isinstance(function, PythonObject)
    if hasattr(roles.function, MARK):
        reads.opaque(function, MARK, Expect.EQUAL)
    frame = Frame(context, function, source)
    if receiver:
        with out.into(context.preamble):
            frame.assign(roles.receiver[0], receiver)
    return frame


def _attempt(
    site: LaunchSite, roles: ParameterRoles, retry: RetryState, guesses: Iterator[Guess]
) -> tuple[Translation, Sequence[Accumulation]]:
    """Translate once, with `guesses` as the types of the accumulators."""
    frame = _open_frame(site, roles, retry)
    context, out, reads = frame.context, frame.out, frame.reads
    declared = inlining.declared_types(frame)
    requests = _reduction_requests(site, frame, len(roles.accumulators))
    may_read = site.in_order or site.pattern is Pattern.SCAN
    accumulations = [
        reductions.begin(frame, name, declared.get(name), request, guesses, may_read, site.in_order)
        for name, request in zip(roles.accumulators, requests, strict=True)
    ]
    total = reductions.build_accumulator(frame, accumulations)
    finish: list[Statement] = []
    for accumulation, request in zip(accumulations, requests, strict=True):
        if request.initial:
            with out.into(context.setup), contextlib.suppress(Unreachable):
                _set_initial(frame, accumulation, declared.get(accumulation.name), request.initial)
        with out.into(finish):
            reductions.finish(frame, accumulation, request.destination)
    words = sum(-(-var.dtype.itemsize // 8) for var in total.variables) if total else 0
    if words > MOST_ACCUMULATOR_WORDS:
        problem = f"a launch's accumulators hold at most {MOST_ACCUMULATOR_WORDS} numbers"
        out.refuse(problem, "Use atomics on a View.")

    if retry.draws:
        randoms.start_streams(frame)
    with lists.widening(out), out.into() as body, contextlib.suppress(Unreachable):
        _bind_parameters(site, roles, frame, declared)
        inlining.run_body(frame)

    for parameter in () if site.is_distributed else reads.parameters:
        if getattr(parameter, "windows", None):
            raise TypeError(
                f"'{parameter.name}' is spread over ranks. Launch with pkport.distributed's "
                f"parallel_for or parallel_reduce, or pass {parameter.name}.local."
            )
    statements, ending = close_gaps(context.preamble + body), close_gaps(finish)
    written = written_arrays(statements + ending)
    overlap = reads.finish({array for array in written if array.storage is Storage.PARAMETER})
    if overlap and out.arrays.assumes_no_overlap:
        retry.overlaps = True
        raise Retry
    dense_rows = reads.dense_rows()
    helpers = {function: source for function, (source, _) in context.helpers.items()}
    may_round = bool(context.team or (total and not total.is_exact))
    statements, short_rows = specialize_short_rows(statements, reads, keeps_loops=may_round)
    kernel = Kernel(
        name=roles.function.__name__,
        pattern=site.pattern,
        indexes=context.indexes,
        spans=context.spans,
        parameters=tuple(reads.parameters),
        body=statements,
        setup=close_gaps(context.setup),
        accumulator=total,
        overlap=overlap,
        dense_rows=tuple((short_rows | dense_rows).items()),
        finish=ending,
        team=context.team,
        race_checks=RaceChecks.ALL if roles.options.checked else RaceChecks.CERTAIN,
        source_digest=source_digest(roles, helpers, reads.recorded),
    )
    shaper = reductions.result_shaper([accumulation.shape for accumulation in accumulations])
    returns = not all(request.destination for request in requests)
    shapes = tuple(retry.array_totals.get(total.key, ()) for total in accumulations)
    translation = Translation(kernel, reads.recorded, shaper, returns, shapes, reads.constants)
    return translation, accumulations


def _set_initial(frame: Frame, accumulation: Accumulation, annotation: Any, initial: Value) -> None:
    if isinstance(accumulation.shape, AccumulatorLeaf) and not is_array(initial):
        if not is_number(initial):
            raise TypeError(f"the initial value must be a number, not {describe(initial)}")
        _check_argument(frame, "initial_value", annotation, initial)
    accumulation.set(frame.out, initial)


def _reduction_requests(site: LaunchSite, frame: Frame, count: int) -> list[ReductionRequest]:
    """The reducer, initial value and result View that the launch gives each of its accumulators."""
    if not count:
        return []
    requests = []
    for k, extra in enumerate(site.extras):
        if is_destination(extra):
            requests.append(ReductionRequest(destination=frame.reads.extra(k, extra, "result")))
        elif reductions.is_reducer(extra):
            reducer = frame.reads.extra(k, extra, "reducer")
            assert isinstance(reducer, PythonObject)
            requests.append(reductions.request_for(frame, reducer))
        else:
            value = frame.reads.extra(k, extra, "initial_value")
            requests.append(ReductionRequest(initial=None if value == NONE else value))
    requests = requests or [ReductionRequest()] * count
    if initial := frame.reads.initial(site.initial):
        initials = initial.items if count > 1 and isinstance(initial, TupleValue) else [initial]
        if len(initials) != count:
            raise TypeError(
                f"initial_value needs a tuple with a value for each of the {count} accumulators"
            )
        pairs = zip(requests, initials, strict=True)
        return [dataclasses.replace(request, initial=value) for request, value in pairs]
    return requests


def _bind_parameters(
    site: LaunchSite, roles: ParameterRoles, frame: Frame, declared: dict[str, Any]
) -> None:
    context, reads = frame.context, frame.reads
    for name in roles.users:
        annotation = declared.get(name)
        if isinstance(annotation, type_hints.ConstAnnotation):
            value: Value = _constant(site, frame, name, annotation.element)
        elif name in site.keywords:
            value = reads.keyword(name, site.keywords[name], type_hints.scalar_type(annotation))
        else:
            value = inlining.default(frame, name)
        with frame.out.into(context.setup):
            _check_argument(frame, name, annotation, value)
        inlining.bind(frame, name, annotation, value)
        context.arguments.append(value)
    arguments = dict(zip(roles.users, context.arguments, strict=True))
    if site.pattern is Pattern.FOR:
        lost_updates.require_no_accumulator(frame, arguments, declared)
    for name, value in arguments.items():
        lost_updates.require_used(frame, name, value)
    if site.extras and not roles.accumulators:
        frame.outer_names[DESTINATION] = reads.extra(0, site.extras[0], "view")
    for name, index in zip(roles.indexes, context.indexes, strict=True):
        argument = TeamValue() if context.team else Number(index, weak=True)
        if declared.get(name) is TeamMember and not context.team:
            raise TypeError(f"'{name}' is annotated TeamMember, so the launch needs a TeamPolicy")
        if context.team and type_hints.scalar_type(declared.get(name)):
            raise TypeError(f"under a TeamPolicy, '{name}' is a TeamMember, and not an index")
        inlining.bind(frame, name, declared.get(name), argument)
        lost_updates.require_used(frame, name, argument)
    for name in roles.final:
        # The transforms derive a scan's other pass from this one.
        inlining.bind(frame, name, None, Literal(True))


def _constant(site: LaunchSite, frame: Frame, name: str, declared_type: type | None) -> Value:
    """The literal for a `pk.Const` parameter, each value of which has a kernel of its own."""
    if name in site.keywords:
        value = frame.reads.constant(0, ReadSource.KEYWORD, name, site.keywords[name])
    else:
        defaults, key = frame.reads.default_of(frame.function, name)
        value = frame.reads.constant(defaults.slot or 0, ReadSource.ITEM, key, defaults.value[key])
    plain = value.item() if hasattr(value, "item") else value
    kind = declared_type or type(plain)
    if type(plain) not in _CONST_TAKES.get(kind, ()):
        raise TypeError(
            f"argument '{name}' is annotated Const[{kind.__name__}], but got {value!r:.60}"
        )
    return Literal(kind(plain), name)


def _check_argument(frame: Frame, name: str, annotation: Any, value: Value) -> None:
    """Refuse an argument that contradicts its annotation, or emit a check that its value fits."""
    subject = f"argument '{name}' of workunit '{frame.source.node.name}'"
    if problem := inlining.view_mismatch(annotation, value):
        raise TypeError(f"{subject} {problem}")
    dtype = type_hints.scalar_type(annotation)
    if dtype is None or value == NONE:
        return
    argument = frame.at_run_time(scalar(frame.out, value)) if is_number(value) else value
    rank = _KINDS.index("i" if dtype.kind in "bu" else dtype.kind)
    if not isinstance(argument, Number) or _KINDS.index(argument.dtype.kind) > rank:
        raise TypeError(f"{subject} is annotated {dtype}, but got {describe(argument)}")
    if dtype.is_integer and argument.dtype.is_integer:
        narrow(frame.out, argument.expr, dtype, f"{subject}: ")
