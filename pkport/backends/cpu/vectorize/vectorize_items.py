"""The vectoriser: runs neighbouring items together, one in each SIMD lane.

A value that is the same for all of them stays a scalar, and so does one that counts up with the
index: the scalar is the first lane's. Where items take different branches, each branch runs under a
mask. Code under a mask runs only while some lane is on, unless it is harmless with none.

    if x[i] > 0:            ->      mask = x[i:i + 8] > 0
        y[i] = f(x[i])              if any(mask): y[i:i + 8] = f(x[i:i + 8]) where mask
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pkport.analysis.cost import cost
from pkport.analysis.uniformity import is_across_lanes
from pkport.analysis.variables import count_readers, reachable, temporaries
from pkport.backends.cpu.vectorize.if_conversion import hoist_copies, if_convert
from pkport.backends.cpu.vectorize.linear_values import LinearValues
from pkport.backends.cpu.vectorize.moves.lane_indexes import LoadFromEnd, StoreFromEnd
from pkport.backends.cpu.vectorize.private_lists import (
    MOST_BYTES,
    divergence_with_lists,
    list_bytes,
    with_lane_axis,
)
from pkport.dtypes import DType, bool_, int64, uint64
from pkport.ir import build, walk
from pkport.ir.build import call, compare, const
from pkport.ir.nodes import (
    Array,
    Assign,
    Atomic,
    Block,
    Body,
    Call,
    Check,
    Const,
    Exit,
    Expr,
    Extent,
    For,
    If,
    Index,
    Label,
    Load,
    Loop,
    Prefetch,
    Print,
    Statement,
    Storage,
    Store,
    Var,
)

Mask = Var | None  # None when every lane is on
_WORTH_A_BRANCH = 12  # additions
_ROWS_AHEAD = const(8)
_MOST_STATEMENTS = 1000
_MOST_SCATTERED = 48  # past either of these, lanes take seconds to compile
_SHARE_IN_A_ROW = 0.5  # `transpose_rows` moves such elements together
_DEEPEST_NESTING = 50  # what follows an early exit lies one level deeper than the exit


class NotVectorizableError(Exception):
    """Says why a body cannot be vectorised."""


@dataclass(frozen=True)
class VectorBody:
    body: Body
    totals: tuple[Var, ...]  # the accumulator's variables, as vectors


def is_too_long(body: Body) -> bool:
    return walk.length(body) > _MOST_STATEMENTS


def vectorize_items(
    body: Body,
    index: Var,
    totals: Sequence[Var],
    *,
    shared: Sequence[Array] = (),
    with_own_lists: bool = False,
) -> VectorBody:
    """The body for `index`, `index + 1` and so on at once. It suits any number of lanes.

    It may store into a list only if that is `shared` by the lanes, or `with_own_lists`, which the
    caller must then flatten: see `private_lists`.
    """
    if is_too_long(body):
        raise NotVectorizableError("the body is very long")
    for statement in walk.statements(body):
        if isinstance(statement, Print):
            raise NotVectorizableError("it prints")
        is_atomic = isinstance(statement, Load | Store) and statement.array.is_atomic
        if is_atomic or (isinstance(statement, Atomic) and not statement.is_own):
            raise NotVectorizableError("it uses an atomic")
    if any(var.dtype.kind == "c" for var in totals):
        raise NotVectorizableError("it computes with complex numbers")
    varying, lists = divergence_with_lists(body, [index, *totals], shared)
    if list_bytes(lists) > MOST_BYTES * with_own_lists:
        raise NotVectorizableError("it indexes a long list by a variable")
    body = if_convert(
        body, totals, lambda branch: varying.varies(branch.condition) and _is_small(branch)
    )
    vectorizer = _Vectorizer(hoist_copies(body, varying.varies), index, totals, shared)
    return VectorBody(vectorizer.run(body, None), tuple(map(vectorizer.vector_of, totals)))


def mask_tail(wide: Body, count: Expr, lane: DType) -> Body:
    """Masks off the memory accesses and checks of the lanes from `count` on."""
    present, limit = Var("present", bool_, True), call("min", count, const(2**16))
    numbers = dataclasses.replace(call("count_from", const(0, lane)), wide=True)

    def narrow(expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return expr
        args = tuple(map(narrow, expr.args))
        if not expr.wide and args[-1].wide:
            args = *args[:-1], _and_mask(present, args[-1])
        return dataclasses.replace(expr, args=args)

    def change(old: Statement) -> list[Statement]:
        new = walk.map_operands(old, narrow)
        if not isinstance(new, Load | Store | Atomic) or new.array.storage is Storage.PACK:
            return [new]
        values = [new.target] if isinstance(new, Load) else walk.operands(new)
        if not any(value.wide for value in values):
            return [new]
        mask = _and_mask(present, new.mask) if new.mask else present
        return [dataclasses.replace(new, mask=mask)]

    is_present = compare("less", numbers, _splat(build.cast(limit, lane)))
    return Assign(present, is_present), *walk.rewrite(wide, change)


def calls_routines(body: Body) -> bool:
    return any(expr.op.vector_routine for expr in walk.all_calls(body))


def has_vector_form(expr: Call) -> bool:
    """Whether the operation works on whole vectors. Others are done lane by lane."""
    return expr.args[0].dtype.kind in expr.op.vector_kinds


def _is_small(branch: If) -> bool:
    is_cheap = all(cost(side) < _WORTH_A_BRANCH for side in walk.bodies(branch))
    return is_cheap and all(map(has_vector_form, walk.all_calls([branch])))


def _splat(value: Expr) -> Expr:
    return dataclasses.replace(call("splat", value), wide=True)


def _any(mask: Expr, op: str = "any_lane") -> Expr:
    return dataclasses.replace(call(op, mask), wide=False)


def _and_mask(mask: Mask, condition: Expr) -> Expr:
    return call("bitwise_and", mask, condition) if mask else condition


class _Vectorizer:
    def __init__(
        self, body: Body, index: Var, totals: Sequence[Var], shared: Sequence[Array]
    ) -> None:
        seeds = [index, *totals]
        self.divergence, private = divergence_with_lists(body, seeds, shared)
        self.lists = {array: with_lane_axis(array) for array in private}
        self.local = temporaries(body, seeds)
        self.readers = count_readers(body) + Counter(seeds)
        self.linear = LinearValues(index, self.divergence.varying, walk.assigned(body) - self.local)
        self.vectors: dict[Var, Var] = {}
        # For each enclosing statement: the blocks that it may leave, and the lanes that have left.
        self.leaving: list[tuple[set[Label], Var]] = []
        self.unblended: set[Statement] = set()  # assignments that need no mask
        self.results: dict[Var, Var] = {}  # the masked value of an unblended variable
        # For a checked index that counts up with the item: its first lane before that, and extent.
        self.unchecked: dict[Expr, tuple[Var, Expr]] = {}
        self.output: list[Statement] = []
        self.depth = 0
        self.scattered = 0.0

    def vector_of(self, var: Var) -> Var:
        return self.vectors.setdefault(var, Var(var.name, var.dtype, wide=True))

    def run(self, body: Body, mask: Mask, loop_end: Label | None = None) -> Body:
        """Vectorises `body`. With `loop_end`, `mask` is a loop's, and loses the lanes that exit."""
        self.depth += 1
        if self.depth > _DEEPEST_NESTING:
            raise NotVectorizableError("its branches nest very deeply")
        outer, self.output = self.output, []
        for number, statement in enumerate(body):
            start, rest = len(self.output), body[number + 1 :]
            targets = (
                walk.exits((statement,)) & self.divergence.labels if rest or loop_end else set()
            )
            gone = self._run_leaving(statement, targets, mask, body[:number])
            self.output[start:] = [
                new if new.position else dataclasses.replace(new, position=statement.position)
                for new in self.output[start:]
            ]
            if not gone:
                continue
            remaining = _and_mask(mask, call("invert", gone))
            if loop_end and mask:
                self._narrow_loop(mask, remaining, loop_end)
            else:
                self._run_masked(remaining, rest)
                break
        result, self.output = tuple(self.output), outer
        self.depth -= 1
        return result

    def _run_leaving(
        self, statement: Statement, targets: set[Label], mask: Mask, earlier: Body
    ) -> Var | None:
        """Vectorises `statement`. Returns the lanes, on or off, that exit to the `targets`."""
        match statement:
            case If(condition, (Exit() as jump,), ()) if targets:
                gone = self._variable("leaving", self._widen(condition, mask))
                self._statement(jump, self._variable("mask", _and_mask(mask, gone)), earlier)
                return gone
        if targets:
            self.leaving.append((targets, self._variable("leaving", _splat(build.FALSE))))
        self._statement(statement, mask, earlier)
        return self.leaving.pop()[1] if targets else None

    def _narrow_loop(self, active: Var, remaining: Expr, end: Label) -> None:
        self.output += Assign(active, remaining), If(call("invert", _any(active)), (Exit(end),))

    def _emit(self, statement: Statement) -> None:
        self.output.append(statement)

    def _variable(self, name: str, value: Expr) -> Var:
        var = Var(name, value.dtype, value.wide)
        self._emit(Assign(var, value))
        return var

    def _is_unit_stride(self, expr: Expr) -> bool:
        """Whether each lane's value is one more than the previous lane's."""
        return self.linear.step(expr) == build.ONE

    def _widen(self, expr: Expr, mask: Mask) -> Expr:
        if expr.dtype.kind == "c":
            raise NotVectorizableError("it computes with complex numbers")
        if not self.divergence.varies(expr):
            return _splat(expr)
        if linear := self.linear.vector(expr):
            return linear
        if isinstance(expr, Var):
            return self.vector_of(expr)
        assert isinstance(expr, Call)
        if expr.op.external:
            raise NotVectorizableError(f"it calls {expr.op.external}")
        name, args = expr.op.name, [self._widen(arg, mask) for arg in expr.args]
        if name == "select" and not self.divergence.varies(expr.args[0]):
            args[0] = expr.args[0]
        elif mask and expr.op.vector_routine and expr.dtype.kind == "f":
            # What a switched-off lane holds could send the routine down its slow path.
            args = [
                call("select", mask, arg, _splat(const(1, arg.dtype)), dtype=arg.dtype)
                for arg in args
            ]
        return call(f"bitwise_{name}" if name in ("and", "or") else name, *args, dtype=expr.dtype)

    def _set(self, target: Var, value: Expr, mask: Mask) -> None:
        vector = self.vector_of(target)
        if mask and target not in self.local:
            value = call("select", mask, value, vector, dtype=value.dtype)
        self._emit(Assign(vector, value))

    def _statement(self, statement: Statement, mask: Mask, earlier: Body) -> None:
        varies = self.divergence.varies(*walk.operands(statement))
        match statement:
            case Assign(target, Call(args=(value, _)) as joined) if is_across_lanes(statement):
                args = self._widen(value, mask), mask or _splat(build.TRUE)
                self._emit(Assign(target, dataclasses.replace(joined, args=args)))
            case Load(array=array) | Store(array=array) if array in self.lists:
                self._own_list(statement, mask)
            case Assign(target) | Index(target) | Load(target) if (
                target not in self.divergence.varying
            ):
                self._emit(statement)
            case Assign(target, value) if target in self.local and self.linear.follow(
                target, value
            ):
                self._emit(statement)
            case Assign(target, value) if statement in self.unblended:
                self._set(target, self._widen(value, mask), None)
                if mask and (result := self.results.get(target)):
                    latest = build.select(mask, self.vector_of(target), result)
                    self._emit(Assign(result, latest))
            case Assign(target, value):
                self._set(target, self._widen(value, mask), mask)
            case Index(target) | Load(target) if not varies:
                scalar = dataclasses.replace(target)
                self._emit(dataclasses.replace(statement, target=scalar))
                self._set(target, self._widen(scalar, mask), mask)
            case Index():
                self._index(statement, mask)
            case Load(target, array):
                self._prefetch_rows(statement)
                is_local = target in self.local
                loaded = self.vector_of(target if is_local else dataclasses.replace(target))
                if given := self._as_given(statement):
                    self._emit(LoadFromEnd(loaded, array, given, mask))
                else:
                    self._emit(Load(loaded, array, self._address(statement, mask), mask))
                if not is_local:
                    self._set(target, loaded, mask)
            case Store(array, _, value) if given := self._as_given(statement):
                self._emit(StoreFromEnd(array, given, self._widen(value, mask), mask))
            case Store(array, _, value) if varies:
                self._emit(
                    Store(array, self._address(statement, mask), self._widen(value, mask), mask)
                )
            case Atomic(index=index, operands=operands):
                at = self._widen_index(index, mask)
                values = tuple(self._widen(operand, mask) for operand in operands)
                self._emit(dataclasses.replace(statement, index=at, operands=values, mask=mask))
            case Check(condition, values=shown) if varies:
                failed = _and_mask(mask, call("invert", self._widen(condition, mask)))
                self._fault(failed, statement, [self._widen(value, mask) for value in shown])
            case If(condition, body, orelse) if varies:
                chosen = self._variable("chosen", self._widen(condition, mask))
                self._run_masked(_and_mask(mask, chosen), body)
                self._run_masked(_and_mask(mask, call("invert", chosen)), orelse)
            case For() | Loop() if varies or walk.exits((statement,)) & self.divergence.labels:
                self._loop(statement, mask, earlier)
            case Exit(label) if label in self.divergence.labels:
                self.output += (
                    Assign(gone, call("bitwise_or", gone, mask or _splat(build.TRUE)))
                    for targets, gone in self.leaving
                    if label in targets
                )
            case _:
                self._emit(walk.map_bodies(statement, lambda inner: self.run(inner, mask)))

    def _own_list(self, access: Load | Store, mask: Mask) -> None:
        """Where all lanes are at one index, it is in range for those that are off too."""
        array, (place,) = self.lists[access.array], access.index
        if array.dtype.kind == "c":
            raise NotVectorizableError("it computes with complex numbers")
        index: tuple[Expr, ...] = place, const(0)
        gather_mask = None
        if self.divergence.varies(place):
            lanes = dataclasses.replace(call("count_from", const(0)), wide=True)
            index, gather_mask = (self._variable("place", self._widen(place, mask)), lanes), mask
        held = Var(array.name, array.dtype, wide=True)
        if isinstance(access, Load):
            self._emit(Load(held, array, index, gather_mask))
            return self._set(access.target, held, mask)
        value = self._widen(access.value, mask)
        if mask and not gather_mask:
            self._emit(Load(held, array, index))
            value = call("select", mask, value, held, dtype=value.dtype)
        self._emit(Store(array, index, value, gather_mask))

    def _run_masked(self, condition: Expr, body: Body) -> None:
        if body:
            mask = self._variable("mask", condition)
            masked = self.run(body, mask)
            is_free = (
                cost(body) < _WORTH_A_BRANCH
                and not any(map(_is_lane_by_lane, masked))
                and all(map(_is_harmless, masked))
            )
            only_checks = len(body) > 1 and all(isinstance(check, Check) for check in body)
            if only_checks or (isinstance(body[-1], Check) and body[-1].condition == build.FALSE):
                self._emit(If(_any(mask, "rarely_any_lane"), masked))
            else:
                self.output += masked if is_free else [If(_any(mask), masked)]

    def _as_given(self, access: Load | Store) -> tuple[Expr, ...] | None:
        """The index before its check, if that one is contiguous."""
        array, index, along = access.array, list(access.index), access.array.unit_axis
        if along is None or array.is_packed or array.dtype.kind == "c":
            return None
        first, extent = self.unchecked.get(index.pop(along), (None, None))
        if first is None or extent != Extent(array, along) or self.divergence.varies(*index):
            return None
        return *index[:along], first, *index[along:]

    def _address(self, access: Load | Store, mask: Mask) -> tuple[Expr, ...]:
        if access.array.dtype.kind == "c":
            raise NotVectorizableError("it computes with complex numbers")
        index = access.index
        moving = [axis for axis, position in enumerate(index) if self.divergence.varies(position)]
        if moving == [access.array.unit_axis] and self._is_unit_stride(index[moving[0]]):
            return index
        if not moving:
            raise NotVectorizableError("every item writes the same element")
        along = access.array.unit_axis
        is_in_a_row = not mask and along is not None and isinstance(index[along], Const)
        self.scattered += _SHARE_IN_A_ROW if is_in_a_row else 1
        if self.scattered > _MOST_SCATTERED:
            raise NotVectorizableError("it has very many scattered accesses")
        return self._widen_index(index, mask)

    def _widen_index(self, index: tuple[Expr, ...], mask: Mask) -> tuple[Expr, ...]:
        return tuple(self._widen(k, mask) if self.divergence.varies(k) else k for k in index)

    def _prefetch_rows(self, load: Load) -> None:
        """While each lane walks along its own row, sweep through the rows that come next."""
        if self.depth > 1 and load.array.rank == 2 and load.array.unit_axis == 1:
            row, column = load.index
            if self._is_unit_stride(row) and not (
                isinstance(column, Const) or self.divergence.varies(column)
            ):
                ahead = call("add", row, _ROWS_AHEAD), call("multiply", column, _ROWS_AHEAD)
                self._emit(Prefetch(load.array, ahead, 0))

    def _index(self, statement: Index, mask: Mask) -> None:
        unchecked = self._variable("given", self._widen(statement.value, mask))
        extent = self._widen(statement.extent, mask)
        is_plain = statement.target in self.local and not statement.second_try
        if is_plain and statement.wraps and self._is_unit_stride(statement.value):
            first = self._variable("first", statement.value)
            self.unchecked[statement.target] = first, statement.extent
        index = self._variable("index", build.cast(unchecked, int64))
        outside = _and_mask(
            mask, compare("greater_equal", build.cast(index, uint64), build.cast(extent, uint64))
        )
        outer, self.output = self.output, []
        if statement.wraps and unchecked.dtype.kind == "i":
            is_negative = compare("less", index, _splat(const(0)))
            self._emit(Assign(index, build.select(is_negative, call("add", index, extent), index)))
        if statement.second_try:
            again = self._widen(statement.second_try, mask)
            self._emit(Assign(index, build.select(outside, again, index)))
        if statement.message:
            check = Check(build.FALSE, statement.message, position=statement.position)
            shown = [self._widen(value, mask) for value in statement.shown]
            self._fault(outside, check, shown or [unchecked, extent])
            self.output = [If(_any(outside, "rarely_any_lane"), tuple(self.output))]
        self.output = outer + self.output
        self._set(statement.target, index, mask)

    def _fault(self, condition: Expr, check: Check, values: Sequence[Expr]) -> None:
        failed = self._variable("failed", condition)
        firsts = tuple(
            dataclasses.replace(call("first_lane", value, failed), wide=False) for value in values
        )
        self._emit(
            dataclasses.replace(check, condition=call("invert", _any(failed)), values=firsts)
        )

    def _loop(self, loop: For | Loop, mask: Mask, earlier: Body) -> None:
        # A lane that has left never looks again at a variable that lives only for this loop.
        readers = count_readers((loop,))
        set_before = filter(None, map(walk.target, earlier))
        unmasked = {var for var in set_before if readers[var] == self.readers[var]}
        # Masking a variable that decides the exits would make it and the mask wait for each other.
        # So a copy runs on in every lane, and only the result, which nothing waits for, is masked.
        carried = self.divergence.varying - self.local - unmasked
        copied = [var for var in _exit_variables(loop) if var in carried]
        for var in copied:
            self.results[var] = self.vector_of(var)
            self.vectors[var] = self._variable(var.name, self.vector_of(var))
        unmasked.update(copied)
        self.unblended.update(step for step in loop.body if walk.target(step) in unmasked)

        active, end = self._variable("active", mask or _splat(build.TRUE)), Label("all_left")
        if isinstance(loop, Loop) or not self.divergence.varies(*walk.operands(loop)):
            changed: Statement = dataclasses.replace(loop, body=self.run(loop.body, active, end))
        elif isinstance(loop.step, Const) and loop.step.value in (1, -1):
            stop = self._variable("stop", self._widen(loop.stop, mask))
            step: Expr = loop.step
            counter, start = loop.target, loop.start
            if self.divergence.varies(counter):
                counter = self.vector_of(counter)
                start, step = self._widen(start, mask), _splat(step)
            self._emit(Assign(counter, start))
            outer, self.output = self.output, []
            goes_on = compare(
                "less" if loop.step.value == 1 else "greater", self._widen(loop.target, mask), stop
            )
            self._narrow_loop(active, _and_mask(active, goes_on), end)
            self.output += self.run(loop.body, active, end)
            changed = Loop((*self.output, Assign(counter, call("add", counter, step))))
            self.output = outer
        else:
            raise NotVectorizableError(
                "an inner loop's bounds differ between items, and its step is not 1"
            )
        self._emit(Block(end, (changed,)))
        self.vectors.update((var, self.results.pop(var)) for var in copied)


def _exit_variables(loop: For | Loop) -> list[Var]:
    """The variables that the loop's exits depend on, and that only its top level assigns."""
    steps = [statement for statement in loop.body if isinstance(statement, Assign)]
    others = tuple(statement for statement in loop.body if not isinstance(statement, Assign))
    sources: defaultdict[Var, set[Var]] = defaultdict(set)
    for statement in walk.statements(loop.body):
        if target := walk.target(statement):
            sources[target] |= walk.reads(statement)
    tests = (test.condition for test in others if isinstance(test, If) and walk.exits((test,)))
    deciding = reachable(walk.variables(*tests), sources.__getitem__) - walk.assigned(others)
    deciding.discard(walk.target(loop))
    return [*dict.fromkeys(statement.target for statement in steps if statement.target in deciding)]


def _is_harmless(statement: Statement) -> bool:
    """Whether the statement may run with no lane switched on."""
    match statement:
        case Load(mask=mask) | Store(mask=mask) | Atomic(mask=mask):
            return mask is not None
        case Check(condition) | If(condition):
            return any(var.wide and var.dtype is bool_ for var in walk.variables(condition))
    return isinstance(statement, Assign | Prefetch)


def _is_lane_by_lane(statement: Statement) -> bool:
    return any(expr.wide and not has_vector_form(expr) for expr in walk.calls(statement))
