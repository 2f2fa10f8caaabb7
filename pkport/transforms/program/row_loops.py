"""The innermost loop of a reduction, in forms where few steps wait for the step before.

for k in range(n): s += x[k]    ->    for k in range(q): s += (x[k] + x[k+q]) + (x[k+2q] + x[k+3q])
                                      for k in range(4 * q, n): s += x[k]

for k: s = argmax(s, x[k], k)   ->    for each block: best = argmax(best, max(x[block]), block)
                                      s = the first k in the best block where x[k] is that extreme

for k: s += z[k]                ->    for k: re += z[k].real; im += z[k].imag
                                      s += complex(re, im)
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from pkport.dtypes import int32, int64
from pkport.ir import build, scaled_products
from pkport.ir import nodes as ir
from pkport.ir.build import ONE, call, cast, compare, const
from pkport.ir.formulas import FormulaBuilder
from pkport.ir.reduction_operators import ReductionOperator

_STREAMS = 4
_BLOCK = 2048  # terms; a longer block takes longer to search, and a shorter has more lanes to join


@dataclasses.dataclass
class RowLoops:
    """Emits loops into `builder`. `term(k)` emits the term at `k`, and returns its value."""

    builder: FormulaBuilder
    operator: ReductionOperator
    term: Callable[[ir.Expr], ir.Expr]
    has_lanes: bool  # a team's lanes share each loop, or else it is left to the C++ compiler
    has_streams: bool

    def reduce(self, total: ir.Accumulator, start: ir.Expr, stop: ir.Expr) -> None:
        if self.operator.is_located:
            self._locate_by_blocks(total, start, stop)
        elif self.has_lanes and self.operator.dtype.kind == "c":
            self._by_parts(total, start, stop)
        elif self.has_streams:
            self._in_streams(total, start, stop)
        else:
            self._loop(total, start, stop, self.term)

    def _loop(
        self, total: ir.Accumulator, start: ir.Expr, stop: ir.Expr, term: Callable[..., ir.Expr]
    ) -> None:
        k = ir.Var("k", int64)
        with self.builder.scope() as body:
            body += self.operator.step(total.variables, term(k), k)
        sharing = (ir.Level.THREAD, total) if self.has_lanes else (None, None)
        self.builder.body.append(ir.For(k, start, stop, ONE, tuple(body), *sharing))

    def _by_parts(self, total: ir.Accumulator, start: ir.Expr, stop: ir.Expr) -> None:
        real, k = self.operator.dtype.part, ir.Var("k", int64)
        sums = ir.Var("re", real), ir.Var("im", real)
        others = ir.Var("other_re", real), ir.Var("other_im", real)

        def add(*terms: ir.Expr) -> ir.Body:
            return tuple(ir.Assign(s, call("add", s, x)) for s, x in zip(sums, terms, strict=True))

        parts = ir.Accumulator(sums, (const(0, real),) * 2, others, add(*others), (real, real))
        with self.builder.scope() as body:
            term = self.term(k)
            body += add(build.real(term), build.imag(term))
        self.builder.body += (
            *map(ir.Assign, sums, parts.identity),
            ir.For(k, start, stop, ONE, tuple(body), ir.Level.THREAD, parts),
            *self.operator.step(total.variables, call("complex", *sums, dtype=term.dtype), k),
        )

    def _in_streams(self, total: ir.Accumulator, start: ir.Expr, stop: ir.Expr) -> None:
        """Combines a term from each of several parts of the row, and then updates the total."""
        named = self.builder.named
        length = named(call("floor_divide", call("subtract", stop, start), const(_STREAMS)), "part")
        starts = [start]
        for _ in range(_STREAMS):
            starts.append(named(call("add", starts[-1], length), "start"))

        def combined(k: ir.Expr) -> ir.Expr:
            terms = [self.term(call("add", first, k)) for first in starts[:-1]]
            if self.operator.is_scaled:
                statements, product = scaled_products.combine(
                    total.variables[0], total.variables[1], terms
                )
                self.builder.body += statements
                return product
            while len(terms) > 1:
                pairs = zip(terms[::2], terms[1::2], strict=True)
                terms = [named(call(self.operator.op, *pair)) for pair in pairs]
            return terms[0]

        self._loop(total, const(0), length, combined)
        dataclasses.replace(self, has_lanes=False)._loop(total, starts[-1], stop, self.term)

    def _locate_by_blocks(self, total: ir.Accumulator, start: ir.Expr, stop: ir.Expr) -> None:
        """Finds the first extreme. `total` holds its identity, and terms have their own type."""
        builder, (best, place), located = self.builder, total.variables, self.operator
        plain = located.unlocated

        def end_of(block: ir.Expr) -> ir.Expr:
            return builder.named(call("min", call("add", block, const(_BLOCK)), stop), "stop")

        block, extreme = ir.Var("block", int64), plain.accumulator()
        with builder.scope() as body:
            body.append(ir.Assign(extreme.variables[0], extreme.identity[0]))
            rows = dataclasses.replace(self, operator=plain)
            rows.reduce(extreme, block, end_of(block))
            body += located.step(total.variables, cast(extreme.variables[0], best.dtype), block)
        builder.body += ir.Assign(place, start), ir.For(block, start, stop, const(_BLOCK), (*body,))

        # A minimum of 32-bit offsets has no early exit, so the C++ compiler vectorises it.
        offset, k, nowhere = ir.Var("offset", int32), ir.Var("k", int64), const(_BLOCK, int32)
        wanted = builder.named(cast(best, plain.dtype), "wanted")
        count = call("subtract", end_of(place), place)
        with builder.scope() as body:
            value = self.term(call("add", place, k))
            hits = compare("equal", value, wanted)
            if value.dtype.kind == "f":  # there is a NaN only if the extreme is one
                hits = call("bitwise_or", hits, compare("not_equal", value, value))
            here = build.select(hits, cast(k, int32), nowhere)
            body.append(ir.Assign(offset, call("min", offset, here)))
        builder.body += (
            ir.Assign(offset, nowhere),
            ir.For(k, const(0), count, ONE, (*body,), is_brief=True),
            ir.Assign(place, call("add", place, cast(offset, int64))),
        )
