"""Makes neighbouring items share the counter of a loop whose bounds follow the item.

Their loads are then broadcasts or contiguous, and not gathers. The iterations that all lanes have
in common need no mask, so only the few at the ragged ends are tested.

    for j in range(i + 1, n):      ->      for j in range(lanes_min(i + 1), lanes_max(i + 1)):
        work(j)                                if i + 1 <= j < n: work(j)
                                           for j in range(lanes_max(i + 1), n): work(j)

Where both bounds move, as in `range(i - w, i + w)`, the shared counter is `j - i`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from pkport.analysis.affine import Algebra
from pkport.analysis.variables import closed_forms, temporaries
from pkport.dtypes import int64
from pkport.ir import build, walk
from pkport.ir.build import ONE, TRUE, call, compare, const
from pkport.ir.nodes import Assign, Body, Call, Expr, For, If, Kernel, Statement, Var
from pkport.transforms.rename_variables import clone

_LONGEST_COPIED = 120  # statements
_STEEPEST = 4  # iterations an item; the ragged ends grow with it


def align_inner_loops(kernel: Kernel, body: Body, index: Var) -> Body:
    aligner = _Aligner(kernel, body, index)
    changed = tuple(aligner.body(body))
    return changed if aligner.has_changed else body


class _Aligner:
    def __init__(self, kernel: Kernel, body: Body, index: Var) -> None:
        self.index = index
        self.forms = closed_forms(kernel, body)
        self.local = temporaries(body, kernel.totals)
        self.uniform = {*kernel.indexes, *kernel.spans, *kernel.parameters} - {index}
        self.algebra = Algebra()
        self.has_changed = False

    def body(self, body: Body) -> Iterator[Statement]:
        for statement in body:
            if isinstance(statement, For) and statement.target in self.local:
                bounds = [walk.substitute(end, self.forms) for end in walk.operands(statement)]
                variables = walk.variables(*bounds)
                if variables <= self.uniform:
                    self.uniform.add(statement.target)
                elif variables <= {self.index, *self.uniform} and statement.step == ONE:
                    if aligned := self._align(statement, *bounds[:2]):
                        self.has_changed = True
                        yield from aligned
                        continue
            yield walk.map_bodies(statement, lambda inner: tuple(self.body(inner)))

    def _align(self, loop: For, start: Expr, stop: Expr) -> Body | None:
        if self._slope(call("subtract", stop, start)) == 0:
            ends = (walk.substitute(end, {self.index: const(0)}) for end in (start, stop))
            return (_shifted(loop, const(0), call("range_length", *ends, ONE), start, loop.body),)
        slopes = self._slope(start), self._slope(stop)
        if walk.length(loop.body) > _LONGEST_COPIED or not all(
            slope is not None and abs(slope) <= _STEEPEST for slope in slopes
        ):
            return None
        return self._split(loop, start, stop, self.index if slopes == (1, 1) else None)

    def _slope(self, bound: Expr) -> int | None:
        """How far `bound` moves from one item to the next, except where it is clamped."""
        if isinstance(bound, Call) and bound.op.name in ("min", "max"):
            slopes = set(map(self._slope, bound.args))
            return None if None in slopes else max(filter(None, slopes), key=abs, default=0) or None
        return self.algebra.of(bound).stride(self.algebra.of(self.index))

    def _split(self, loop: For, start: Expr, stop: Expr, base: Var | None) -> Body:
        steps: list[Statement] = []

        def named(name: str, value: Expr) -> Var:
            steps.append(Assign(var := Var(name, int64), value, position=loop.position))
            return var

        def extremes(name: str, bound: Expr) -> tuple[Expr, ...]:
            own = named(name, call("subtract", bound, base) if base else bound)
            if self.index not in walk.variables(bound):
                return own, own, own
            return own, *(named(name, call(op, own, TRUE)) for op in ("lanes_min", "lanes_max"))

        (first, earliest, all_begun), (end, soonest, latest) = map(
            extremes, ("start", "stop"), (start, stop)
        )
        common_end = named("common_end", call("max", all_begun, soonest))
        common = _shifted(loop, all_begun, common_end, base, loop.body)
        head, tail = (earliest, call("min", all_begun, latest)), (common_end, latest)

        def ragged(bounds: tuple[Expr, ...]) -> Body:
            edge = _shifted(loop, bounds[0], bounds[1], base, loop.body)
            k = edge.target
            is_own = build.both(compare("less_equal", first, k), compare("less", k, end))
            edge = dataclasses.replace(edge, body=(If(is_own, edge.body),), is_brief=True)
            return clone((edge,), self.local | {k})

        if end is latest:
            return *steps, *ragged(head), common
        if first is earliest:
            return *steps, common, *ragged(tail)
        # One copy of the body serves both ends.
        side = Var("side", int64)
        is_head = compare("equal", side, const(0))
        bounds = tuple(build.select(is_head, *pair) for pair in zip(head, tail, strict=True))
        turn = *ragged(bounds), If(is_head, (common,))
        return *steps, For(side, const(0), const(2), ONE, turn, is_brief=True)


def _shifted(loop: For, start: Expr, stop: Expr, base: Expr | None, body: Body) -> For:
    """A loop from `start` to `stop`, in which the counter of `loop` is `base` further on."""
    if base is None:
        return dataclasses.replace(loop, start=start, stop=stop, body=body)
    counter = Var("offset", int64)
    own = Assign(loop.target, call("add", base, counter), position=loop.position)
    return dataclasses.replace(loop, target=counter, start=start, stop=stop, body=(own, *body))
