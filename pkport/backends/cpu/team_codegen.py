"""Prints a team whose threads take turns from barrier to barrier, as coroutines.

At a barrier a thread saves its live values, and later it goes on by a jump back. That works in any
control flow, and shows exactly when only some threads arrive. It is for the teams that
`split_at_barriers` cannot turn into loops.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from pkport.analysis.variables import temporaries
from pkport.backends.cpu.statements import CpuStatements
from pkport.backends.cpu.teams.lower_teams import live_across_barriers
from pkport.backends.printer.identifiers import scalar_type
from pkport.backends.printer.statements import MISSED_BARRIER, assigned_in_lanes, indented
from pkport.ir.hierarchy import LARGEST_TEAM
from pkport.ir.nodes import Array, Barrier, Body, Combine, For, Statement, Team, Var
from pkport.transforms.version_loops import Remainder


class MemberPrinter(CpuStatements):
    def members_text(self, body: Body, team: Team, outer: Collection[Var]) -> str:
        self._kept = {
            barrier: [value for value in kept if value not in outer]
            for barrier, kept in live_across_barriers(body).items()
        }
        self._numbers = {barrier: number for number, barrier in enumerate(self._kept, 1)}
        self._team = team
        # A jump must not pass over a declaration, so all come first but for those inside lanes.
        declarations = self.declarations(body, outer, temporaries(body) & assigned_in_lanes(body))
        return self.expr.dialect.render(
            "members.cpp.jinja",
            fields=dict.fromkeys(
                self._field(value) for kept in self._kept.values() for value in kept
            ),
            rank=self.expr(team.rank),
            size=self.expr(team.size),
            declarations="\n".join(declarations),
            body="\n".join(self._body(body)),
            faults={
                number: self._report(barrier, MISSED_BARRIER, ())
                for barrier, number in self._numbers.items()
            },
        )

    def _list_declaration(self, array: Array) -> str:
        """A list with an element for each of a team's threads is read in whole vectors."""
        return "alignas(64) " * (array.size >= LARGEST_TEAM) + super()._list_declaration(array)

    def _advance(self, loop: For, counter: str) -> str:
        """Hides the counter of what vectors leave over, which is not worth vectorising again."""
        if isinstance(loop, Remainder) and loop.is_brief:
            return f"{counter} = pk_opaque({counter} + 1)"
        return super()._advance(loop, counter)

    def _field(self, kept: Var | Array) -> str:
        if isinstance(kept, Array):
            return self._list_declaration(kept)
        return f"{scalar_type(kept.dtype)} {self.expr(kept)};"

    def _copies(self, kept: list[Var | Array], to: str, origin: str) -> Iterator[str]:
        for name, value in zip(map(self.expr, kept), kept, strict=True):
            if isinstance(value, Array):
                yield f"__builtin_memcpy({to}{name}, {origin}{name}, sizeof {name});"
            else:
                yield f"{to}{name} = {origin}{name};"

    def _statement(self, statement: Statement) -> Iterator[str]:
        if not isinstance(statement, Barrier | Combine):
            yield from super()._statement(statement)
            return
        number, kept = self._numbers[statement], self._kept[statement]
        yield from self._copies(kept, "pk_me.", "")
        yield f"pk_me.pk_at = {number};"
        yield "goto pk_next_member;"
        yield f"pk_resume{number}:"
        if isinstance(statement, Combine):
            yield from self._combine_in_first_thread(statement)
        yield from self._copies(kept, "", "pk_me.")
        yield ";"

    def _combine_in_first_thread(self, combine: Combine) -> Iterator[str]:
        total, size = combine.total, self.expr(self._team.size)
        yield f"if ({self.expr(self._team.rank)} == 0) {{"
        yield from indented(self._copies([*total.variables], "", "pk_me."))
        yield f"  for (i64 pk_other = 1; pk_other < {size}; ++pk_other) {{"
        for other, var in zip(total.others, total.variables, strict=True):
            yield f"    const auto {self.expr(other)} = pk_members[pk_other].{self.expr(var)};"
        yield from (f"    {line}" for line in self.join_text(total).splitlines())
        yield "  }"
        yield f"  for (i64 pk_other = 0; pk_other < {size}; ++pk_other) {{"
        yield from (
            f"    {line}" for line in self._copies([*total.variables], "pk_members[pk_other].", "")
        )
        yield "  }"
        yield "}"
