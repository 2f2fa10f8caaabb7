"""Producer-consumer and sibling fusion of array calls, whose formulas are pointwise.

    u = m / rho                              for i:
    f = m * u                                    u0 = m[i] / rho[i]; u1 = m[i + 1] / rho[i + 1]
    a = u[1:] - u[:-1]             ->            a[i] = u1 - u0
    b = f[1:] - f[:-1]                           b[i] = m[i + 1] * u1 - m[i] * u0

A stage that stays is a *root*, and roots of one shape that share work form a *group*, which becomes
one stage. Any other Map is *inlined*: each group computes it once for each window through which it
reads it, by rearranging the strides of the Map's inputs.

A forward pass sums up each Map's *cone*, which is all that inlining it could bring along. A
backward pass then decides, since by a Map's turn all its reads are known. Formulas are built last.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pkport import strided
from pkport.analysis.cost import cost
from pkport.analysis.stage_order import StageOrder, is_allocated
from pkport.ir.buffers import Buffer, buffer_of, covers_buffer, is_number
from pkport.ir.build import const
from pkport.ir.depth import deep_trees
from pkport.ir.formulas import FormulaBuilder, Indexes, identity
from pkport.ir.nodes import Array, Const, Expr, Var
from pkport.ir.program import Map, Reduction, Stage, Stages, join_labels
from pkport.transforms.program.boxes import box_of
from pkport.transforms.program.loop_nests import rearrange

_STREAMING = 40  # additions: about what it costs to move one element from memory or to it
_CHEAP, _MOST_CHEAP_COPIES = 3, 3  # so few additions may be repeated for a broadcast
_MOST_REPEATS = 13  # a stencil of a five-point stencil
# Past these, a kernel runs out of registers and of streams that can be prefetched.
_LONGEST_CONE, _MOST_STREAMS, _MOST_NUMBERS = 128, 16, 64
_MOST_EVALUATIONS, _MOST_WINDOWS, _MOST_ROOTS = 560, 72, 9  # in a group
_MOST_GPU_WORDS, _MOST_GPU_ARRAYS = 440, 100  # of a kernel's arguments, within what drivers accept

Expression = Map | Reduction
Shifts = tuple[int, ...]  # by which a window is rolled along each of a group's axes; empty for none


class _Evaluation(NamedTuple):
    """A stage, with its inputs as a group sees them."""

    stage: Expression
    inputs: Sequence[Any]
    shifts: Shifts


@dataclass(frozen=True)
class _Cone:
    """A stage with all that may be inlined into it. Its sets are bit masks."""

    stages: int = 0
    streams: int = 0  # the arrays that it loads, where overlapping windows count once
    numbers: int = 0
    work: float = 0  # in additions, with a share of whatever other stages read too
    # It may be computed at any place before this one, at which something that it loads is written.
    # Half a place more allows that very stage, if each item loads only the element it stores.
    deadline: float = math.inf

    def __or__(self, other: _Cone) -> _Cone:
        return _Cone(
            self.stages | other.stages,
            self.streams | other.streams,
            self.numbers | other.numbers,
            self.work + other.work,
            min(self.deadline, other.deadline),
        )

    def fits(self, most_stages: int = _LONGEST_CONE) -> bool:
        return (
            self.stages.bit_count() <= most_stages
            and self.streams.bit_count() <= _MOST_STREAMS
            and self.numbers.bit_count() <= _MOST_NUMBERS
        )


@dataclass(eq=False)
class _Group:
    place: int  # of its last root
    cone: _Cone
    roots: list[Expression]  # last first
    inlined: dict[Hashable, _Evaluation] = field(default_factory=dict)  # by `_key`
    loaded: set[Hashable] = field(default_factory=set)  # the windows of arrays that no Map makes
    operands: dict[Hashable, Any] = field(default_factory=dict)  # if nothing more were inlined

    @property
    def points(self) -> int:
        return math.prod(self.roots[0].extents)  # type: ignore[arg-type]

    def has_room(self, more: Iterable[Any]) -> bool:
        """Whether it can take in a stage with `more` operands."""
        if len(self.inlined) >= _MOST_EVALUATIONS or len(self.loaded) >= _MOST_WINDOWS:
            return False
        if (out := buffer_of(self.roots[0].out)) and out.device.is_host:
            return True
        windows = {identity(x): x for x in (*self.operands.values(), *more)}.values()
        words = sum(max(2, 1 + 2 * window.ndim) for window in windows)
        return (
            words <= _MOST_GPU_WORDS and sum(not is_number(x) for x in windows) <= _MOST_GPU_ARRAYS
        )


class _Read(NamedTuple):
    group: _Group
    window: Any
    shifts: Shifts


def is_pointwise(stage: Stage) -> bool:
    return isinstance(stage, Expression) and stage.formula.is_pointwise


@deep_trees()
def fuse_pointwise(stages: Stages, temporaries: Collection[Buffer]) -> Stages:
    """No Reduction may have an epilogue yet."""
    return [*_Fuser(stages, temporaries).fused()] if sum(map(is_pointwise, stages)) > 1 else stages


class _Fuser:
    def __init__(self, stages: Stages, temporaries: Collection[Buffer]) -> None:
        self.stages, self.order = stages, StageOrder(stages)
        self.pointwise = {
            place: stage
            for place, stage in enumerate(stages)
            if isinstance(stage, Expression) and stage.formula.is_pointwise
        }
        self.producers: dict[Buffer | None, int] = {  # the Maps that may be inlined
            buffer_of(stage.out): place
            for place, stage in self.pointwise.items()
            if buffer_of(stage.out) in temporaries and self._is_producer(place, stage)
        }
        self.readers = Counter(
            buffer_of(x) for stage in self.pointwise.values() for x in stage.inputs
        )
        self.stored: set[int] = set()  # producers that would make a cone too large
        self.cones: dict[int, _Cone] = {}
        self.streams: list[Any] = []
        self.stream_of: dict[Hashable, int] = {}
        self.groups: dict[int, _Group] = {}  # by their places
        self.reads: defaultdict[Buffer | None, dict[Hashable, _Read]] = defaultdict(dict)

    def fused(self) -> Iterator[Stage]:
        for place, stage in self.pointwise.items():
            self.cones[place] = self._cone(place, stage)
        for place, stage in reversed(self.pointwise.items()):
            is_producer = self.producers.get(buffer_of(stage.out)) == place
            if not (isinstance(stage, Map) and is_producer and self._inline(place, stage)):
                self._add_root(place, stage, is_producer)
        for place, other in enumerate(self.stages):
            if place in self.groups:
                yield _build(self.groups[place])
            elif place not in self.pointwise:
                yield other

    def _is_producer(self, place: int, stage: Expression) -> bool:
        buffer = buffer_of(stage.out)
        assert buffer
        return (
            isinstance(stage, Map)
            and covers_buffer(stage.out)
            and self.order.next_write(stage.out, place) == math.inf
            and buffer not in map(buffer_of, stage.inputs)
            and all(user in self.pointwise for user in self.order.users(buffer, place))
        )

    def _cone(self, place: int, stage: Expression) -> _Cone:
        own = _Cone(1 << place, work=cost(stage.formula.body) - len(stage.formula.loads))
        while True:
            parts = [self._input_cone(place, stage, operand) for operand in stage.inputs]
            cone = functools.reduce(operator.or_, parts, own)
            if cone.fits() or not any(part.stages for part in parts):
                return cone
            largest = max(parts, key=lambda part: part.stages.bit_count())
            self.stored.add(largest.stages.bit_length() - 1)

    def _input_cone(self, place: int, stage: Expression, operand: Any) -> _Cone:
        buffer = buffer_of(operand)
        is_each_once = operand.shape == stage.extents and not stage.formula.is_periodic
        if buffer and (source := self.producers.get(buffer)) is not None:
            if source not in self.stored:
                cone, producer = self.cones[source], self.pointwise[source]
                deadline = cone.deadline
                if deadline < math.inf and not (is_each_once and _is_whole(operand, producer)):
                    deadline = math.floor(deadline)
                share = cone.work / self.readers[buffer]
                return replace(cone, work=share, deadline=deadline)
        deadline = self.order.next_write(operand, place)
        if deadline < math.inf and isinstance(writer := self.stages[int(deadline)], Map):
            if is_each_once and is_pointwise(writer) and strided.is_same(operand, writer.out):
                deadline += 0.5
        bit = 1 << self._stream(operand)
        is_array = operand.size > 1
        return _Cone(0, bit * is_array, bit * (not is_array), deadline=deadline)

    def _stream(self, operand: Any) -> int:
        """A number for an array, which it shares with a recent one that it overlaps."""
        if (key := identity(operand)) not in self.stream_of:
            self.stream_of[key] = len(self.stream_of)
            if operand.size > 1:
                recent = self.streams[-4 * _MOST_STREAMS :]
                alike = (x for x in recent if x.size < 2 * operand.size < 4 * x.size)
                if (
                    same := next((x for x in alike if strided.may_overlap(x, operand)), None)
                ) is None:
                    self.streams.append(operand)
                else:
                    self.stream_of[key] = self.stream_of[identity(same)]
        return self.stream_of[key]

    def _note_reads(self, group: _Group, evaluation: _Evaluation) -> None:
        for operand in evaluation.inputs:
            shifts = _felt(evaluation.shifts, operand)
            group.operands[key := _key(operand, shifts)] = operand
            if (buffer := buffer_of(operand)) in self.producers:
                self.reads[buffer][group, key] = _Read(group, operand, shifts)
            elif operand.size > 1:
                group.loaded.add(key)

    def _inline(self, place: int, producer: Map) -> bool:
        """Inlines it into every group that reads it, if that is possible and pays."""
        reads = [*self.reads[buffer_of(producer.out)].values()]
        if not reads:
            return not producer.formula.must_fault
        if place in self.stored or not self._is_worth_inlining(place, producer, reads):
            return False
        evaluations, added = [], defaultdict[_Group, list[Any]](list)
        for read in reads:
            if not (evaluation := _moved(producer, read, self.cones[place].deadline)):
                return False
            evaluations.append(evaluation)
            added[read.group] += evaluation.inputs
        if not all(group.has_room(inputs) for group, inputs in added.items()):
            return False
        for (group, window, shifts), evaluation in zip(reads, evaluations, strict=True):
            group.inlined[key := _key(window, shifts)] = evaluation
            del group.operands[key]
            self._note_reads(group, evaluation)
        return True

    def _is_worth_inlining(self, place: int, producer: Map, reads: list[_Read]) -> bool:
        formula = producer.formula
        repeats = sum(read.group.points for read in reads) / max(producer.out.size, 1)
        if formula.must_fault:
            # Each element must still be tried, and a fault must leave the user's arrays alone.
            group, window, _ = reads[0]
            return (
                len(reads) == repeats == 1
                and covers_buffer(window)
                and self.order.next_visible_write(place) > group.place
                and all(is_allocated(root.out) for root in group.roots)
            )
        own_work = cost(formula.body) - len(formula.loads)
        if repeats <= 1 or not (own_work or formula.is_periodic):
            return True
        if repeats > _MOST_REPEATS:
            return own_work <= _CHEAP and len(reads) <= _MOST_CHEAP_COPIES
        cone = self.cones[place]  # storing it would take one more pass over what that loads
        return (repeats - 1) * cone.work <= _STREAMING * (1 + min(cone.streams.bit_count(), 4))

    def _add_root(self, place: int, root: Expression, is_producer: bool) -> None:
        cone = self.cones[place]
        if isinstance(root, Map) and (group := self._group_for(place, root, is_producer)):
            group.roots.append(root)
            group.cone |= cone
        else:
            group = self.groups[place] = _Group(place, cone, [root])
        group.operands[root] = root.out
        self._note_reads(group, _unmoved(root))

    def _group_for(self, place: int, root: Map, is_producer: bool) -> _Group | None:
        """A later group that shares a stage or an array with `root`, and to which that can move."""
        cone, buffer = self.cones[place], buffer_of(root.out)
        if root.formula.must_fault or root.out.size <= 1 or not buffer:
            return None
        if is_producer:  # those who read it have moved down too
            limit: float = min(read.group.place for read in self.reads[buffer].values())
        else:
            limit = self.order.next_use(root.out, place)
        if not is_allocated(root.out):
            limit = min(limit, self.order.next_fault(place))
        for group in reversed(self.groups.values()):
            if group.place >= min(limit, cone.deadline):
                break
            last = group.roots[0]
            if (
                isinstance(last, Map)
                and last.extents == root.extents
                and last.out.device == root.out.device
                and strided.memory_order(last.out) == strided.memory_order(root.out)
                and (cone.stages & group.cone.stages or cone.streams & group.cone.streams)
                and (cone | group.cone).fits(2 * _LONGEST_CONE)
                and len(group.roots) < _MOST_ROOTS
                and group.has_room([root.out, *root.inputs])
            ):
                return group
        return None


def _is_whole(window: Any, producer: Expression) -> bool:
    return strided.is_same(window, producer.out)


def _key(window: Any, shifts: Shifts) -> Hashable:
    return identity(window), shifts


def _felt(shifts: Shifts, window: Any) -> Shifts:
    """The shifts along those axes on which the window has several elements."""
    if not shifts:
        return ()
    varies = [n > 1 and bool(step) for n, step in zip(window.shape, window.strides, strict=True)]
    felt = tuple(map(operator.mul, shifts, [False] * (len(shifts) - window.ndim) + varies))
    return felt if any(felt) else ()


def _unmoved(stage: Expression) -> _Evaluation:
    """A stage that is not fused yet rolls at most one input, which is its only one."""
    index = stage.formula.loads[0].index if stage.formula.is_periodic else ()
    shifts = tuple(int(k.value.real) for k in index if isinstance(k, Const))
    return _Evaluation(stage, stage.inputs, shifts)


def _moved(producer: Map, read: _Read, deadline: float) -> _Evaluation | None:
    """The producer as a group would compute it for one read. None if the group cannot."""
    (group, window, shifts), out = read, producer.out
    root, is_whole = group.roots[0], _is_whole(window, producer)
    is_aligned = is_whole and window.shape == root.extents and not shifts
    if group.place + 0.5 * (not is_aligned) >= deadline:
        return None
    if producer.formula.is_periodic:
        if not (isinstance(root, Map) and (box := box_of(window, out))):
            return None
        totals = [*shifts] or [0] * root.out.ndim
        steps = [*zip(window.shape, window.strides, strict=True)]
        for axis, shift in enumerate(_unmoved(producer).shifts):
            if shift:
                if len(box[axis]) < (n := out.shape[axis]):
                    return None
                own_axis = steps.index((n, out.strides[axis])) - window.ndim
                totals[own_axis] = (totals[own_axis] + shift + n // 2) % n - n // 2
        shifts = tuple(totals)
    inputs = producer.inputs if is_whole else rearrange(producer.inputs, out, window)
    return None if inputs is None else _Evaluation(producer, inputs, shifts)


def _build(group: _Group) -> Stage:
    """The one stage that computes all of a group."""
    first, *others = roots = group.roots[::-1]
    if not (others or group.inlined):
        return first
    builder = FormulaBuilder()

    def evaluate(stage: Expression, inputs: Sequence[Any], shifts: Shifts) -> list[Expr]:
        pairs = zip(stage.formula.parameters, inputs, strict=True)
        readers = [functools.partial(read, x, window, _felt(shifts, window)) for x, window in pairs]
        return builder.inline(stage.formula, readers)

    def read(parameter: Array | Var, window: Any, shifts: Shifts, _: Indexes) -> Expr:
        if source := group.inlined.get(key := _key(window, shifts)):
            return builder.once(key, lambda: evaluate(*source)[0])
        array = builder.array(window, parameter.name, parameter.dtype, 0)
        return builder.load(array, tuple(map(const, shifts)))

    results = [result for root in roots for result in evaluate(*_unmoved(root))]
    formula, inputs = builder.finish(None, results)
    labels = [inlined.stage.label for inlined in reversed(group.inlined.values())]
    label = join_labels(*labels, *(root.label for root in roots))
    fused = replace(first, label=label, formula=formula, inputs=inputs)
    return (
        replace(fused, more_outs=[root.out for root in others]) if isinstance(fused, Map) else fused
    )
