"""Loop fission at barriers: makes a team's body one program, with a loop over its threads in each
region between two barriers.

What is the same for all threads runs once, outside those loops. A value that a thread keeps across
a barrier is computed again if it depends only on the rank, and otherwise gets an element of a list.

    i = first + rank                      for rank in range(size): t[rank] = x[first + rank]
    t = x[i]                              while h > 0:
    while h > 0:                  ->          for rank in range(size): s[rank] += t[rank]
        s[rank] += t; barrier                 h //= 2
        h //= 2                           for rank in range(size): y[first + rank] = s[0]
    y[i] = s[0]

A thread range that reads nothing of a thread's own is a *collective*: it runs once, as one loop.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pkport.analysis.aliasing import Aliasing
from pkport.analysis.effects import arrays, may_fault
from pkport.analysis.privatization import liveness
from pkport.analysis.uniformity import Divergence, divergence
from pkport.analysis.variables import reachable, temporaries
from pkport.backends.cpu.teams.interchange_strided_loops import interchange_strided_loops
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.ir.build import ONE, call, const
from pkport.ir.hierarchy import LARGEST_TEAM
from pkport.transforms import nested_launches
from pkport.transforms.rename_variables import renamed

_MOST_BYTES = 256 << 10  # of the stack, for all that the threads keep


class _NotSplittableError(Exception):
    pass


def split_at_barriers(kernel: ir.Kernel, body: ir.Body) -> ir.Body | None:
    """Each loop over the threads counts with the team's `rank`.

    Returns None if only some threads might reach a barrier, or they would keep too much.
    """
    if kernel.keeps_order or walk.contains(body, ir.Print | ir.Observe):
        return None
    splitter = _Splitter(
        kernel, _delay_last_barrier(walk.rewrite_kind(body, ir.Block, _shrink_block))
    )
    try:
        return splitter.run()
    except _NotSplittableError:
        return None


def _shrink_block(block: ir.Block) -> Iterable[ir.Statement]:
    """Starts the block at its first exit, so that a late `return` has no barrier in its block."""
    before = [*itertools.takewhile(lambda s: block.label not in walk.exits((s,)), block.body)]
    return *before, dataclasses.replace(block, body=block.body[len(before) :])


def _delay_last_barrier(body: ir.Body) -> ir.Body:
    """The copies that end a loop's body then need no region of their own."""
    body = tuple(walk.map_bodies(statement, _delay_last_barrier) for statement in body)
    copies = sum(1 for _ in itertools.takewhile(lambda s: isinstance(s, ir.Assign), body[::-1]))
    if copies < len(body) and isinstance(barrier := body[-1 - copies], ir.Barrier):
        return *body[: -1 - copies], *body[len(body) - copies :], barrier
    return body


def _thread_ranges(body: ir.Body) -> list[ir.For]:
    return [loop for loop in walk.of_kind(body, ir.For) if loop.level is ir.Level.THREAD]


def _commutes(statement: ir.Statement, others: ir.Body) -> bool:
    """Whether a statement that stores nothing may change places with the `others`."""
    changed, changed_by_others = walk.assigned((statement,)), walk.assigned(others)
    if changed & (changed_by_others | walk.all_reads(others)):
        return False
    if changed_by_others & walk.all_reads((statement,)):
        return False
    # Faults keep their order, and a load may be in range only because of an earlier check.
    is_fragile = walk.contains([statement], ir.Load | ir.Check | ir.Index | ir.Loop)
    return not (is_fragile and may_fault(others))


class _Region(NamedTuple):
    body: ir.Body
    repeats: bool  # it lies in a loop of the team


class _Splitter:
    def __init__(self, kernel: ir.Kernel, body: ir.Body) -> None:
        assert kernel.team
        self.kernel, self.team, self.body = kernel, kernel.team, body
        self.aliasing = Aliasing(kernel, body)
        self.private = arrays(body, ir.Storage.LIST)
        self.seeds = {self.team.rank, *kernel.totals}  # the variables known to differ by thread
        self.collectives = {loop.target for loop in _thread_ranges(body)}  # by their counters
        self.regions: dict[ir.Statement, _Region] = {}  # by the empty loops that stand for them

    def run(self) -> ir.Body:
        """Starts from the guess that all is uniform, and retries as it learns otherwise."""
        while True:
            learnt = len(self.seeds), len(self.collectives)
            body = self._lower_ranges()
            self._analyse(body)
            self._review_collectives(body)
            if learnt != (len(self.seeds), len(self.collectives)):
                continue
            in_step = interchange_strided_loops(self.kernel, body, self.divergence, self._is_cut)
            if in_step is not body:
                self._analyse(body := in_step)
            self.regions = {}
            outline = self._split(body, repeats=False)
            self._recompute_values(body)
            self._seed_escaping(outline)
            if learnt == (len(self.seeds), len(self.collectives)):
                return self._keep_values(body, outline)

    def _lower_ranges(self) -> ir.Body:
        """Gives each thread its share of the ranges that are no collectives, and joins totals."""
        whole = {
            loop.reduces.variables
            for loop in _thread_ranges(self.body)
            if loop.reduces and loop.target in self.collectives
        }

        def change(statement: ir.Statement) -> Iterable[ir.Statement]:
            match statement:
                case ir.For(target, level=ir.Level.THREAD) if target not in self.collectives:
                    before, loop = nested_launches.own_share(statement, self.team)
                    return *before, loop
                case ir.Combine(_, total):
                    return () if total.variables in whole else self._all_reduce(total)
            return [statement]

        return walk.rewrite(self.body, change)

    def _all_reduce(self, total: ir.Accumulator) -> Iterator[ir.Statement]:
        """The threads store their values, which are then joined in the order of the ranks."""
        names = *total.variables, *total.others, *walk.assigned(total.join)
        fresh = {var: dataclasses.replace(var) for var in names}
        parts = [_list_of(var, 1) for var in total.variables]

        def load(variables: Iterable[ir.Var], rank: ir.Expr) -> Iterator[ir.Load]:
            pairs = zip(variables, parts, strict=True)
            return (ir.Load(fresh[var], array, (rank,)) for var, array in pairs)

        for var, array in zip(total.variables, parts, strict=True):
            yield ir.Store(array, (self.team.rank,), var)
        yield ir.Barrier(ir.Level.THREAD)
        yield from load(total.variables, const(0))
        if total.join:
            other = ir.Var("other_rank", int64)
            join = *load(total.others, other), *renamed(total.join, fresh)
            yield ir.For(other, ONE, self.team.size, ONE, join)
        yield from (ir.Assign(var, fresh[var]) for var in total.variables)

    def _is_collective(self, statement: ir.Statement) -> bool:
        return isinstance(statement, ir.For) and statement.target in self.collectives

    def _is_cut(self, statement: ir.Statement) -> bool:
        """Whether regions end at the statement, or somewhere inside it."""
        inside = walk.statements([statement])
        return any(isinstance(each, ir.Barrier) or self._is_collective(each) for each in inside)

    def _runs(self, body: ir.Body) -> Iterator[tuple[bool, ir.Body]]:
        """Groups the statements by whether the team runs them as one."""
        groups = itertools.groupby(body, lambda s: self._is_cut(s) or bool(walk.exits((s,))))
        return ((is_of_team, tuple(group)) for is_of_team, group in groups)

    def _analyse(self, body: ir.Body) -> None:
        self.local = temporaries(body, self.kernel.totals)
        seeds = {*self.seeds, *self._unsettled_loads(body)}
        self.divergence: Divergence = divergence(body, seeds, self.private)

    def _unsettled_loads(self, body: ir.Body) -> Iterator[ir.Var]:
        """The results of the loads from memory that may change from one thread to the next."""
        for is_of_team, run in self._runs(body):
            if is_of_team:
                for statement in itertools.filterfalse(self._is_collective, run):
                    for inner in walk.bodies(statement):
                        yield from self._unsettled_loads(inner)
                continue
            writes = [access for access in walk.accesses(run) if not isinstance(access, ir.Load)]
            for load in walk.of_kind(run, ir.Load):
                if load.array.is_atomic or any(self.aliasing.may_alias(load, w) for w in writes):
                    yield load.target

    def _review_collectives(self, body: ir.Body) -> None:
        mentions = nested_launches.mentions_in(body)
        for loop in filter(self._is_collective, _thread_ranges(body)):
            totals = {*self.kernel.totals, *(loop.reduces.variables if loop.reduces else ())}
            own = {*nested_launches.set_by(loop), *arrays(loop.body, ir.Storage.LIST)} - totals
            inputs = walk.all_reads([loop]) - own - totals
            is_varying_total = self.divergence.varies(*totals.difference(self.kernel.totals))
            if (
                loop in self.divergence.statements
                or is_varying_total
                or self.divergence.varies(*inputs)
                or nested_launches.is_used_outside(own, loop, mentions)
            ):
                self.collectives.discard(loop.target)

    def _is_uniform(self, statement: ir.Statement) -> bool:
        """Whether running it once does what running it in each thread would."""
        inside = (statement,)
        if walk.contains(inside, ir.Store | ir.Atomic):
            return False
        return self.divergence.varying.isdisjoint(walk.all_reads(inside) | walk.assigned(inside))

    def _split(self, body: ir.Body, *, repeats: bool) -> ir.Body:
        result: list[ir.Statement] = []
        for is_of_team, run in self._runs(body):
            if not is_of_team:
                result += self._region(run, repeats)
                continue
            for statement in run:
                if self._is_collective(statement):
                    result.append(statement)
                    continue
                is_divergent = self.divergence.varies(*walk.operands(statement))
                if is_divergent or statement in self.divergence.statements:
                    raise _NotSplittableError
                if not isinstance(statement, ir.Barrier):
                    again = repeats or isinstance(statement, ir.For | ir.Loop)
                    result.append(
                        walk.map_bodies(statement, lambda b: self._split(b, repeats=again))  # noqa: B023
                    )
        return tuple(result)

    def _region(self, run: ir.Body, repeats: bool) -> ir.Body:
        """A loop over the threads, with the uniform statements that can move before or after it."""
        before: ir.Body = ()
        pending: ir.Body = ()
        for statement in run:
            if self._is_uniform(statement) and _commutes(statement, pending):
                before += (statement,)
            else:
                pending += (statement,)
        inside: ir.Body = ()
        after: ir.Body = ()
        for statement in reversed(pending):
            may_move = not inside or isinstance(statement, ir.Assign)
            if may_move and self._is_uniform(statement) and _commutes(statement, inside):
                after = statement, *after
            else:
                inside = statement, *inside
        if not inside:
            return before + after
        loop = self._for_each_thread(())
        self.regions[loop] = _Region(inside, repeats)
        return *before, loop, *after

    def _for_each_thread(self, body: ir.Body) -> ir.For:
        rank, size = self.team.rank, self.team.size
        return ir.For(rank, const(0), size, ONE, body, is_brief=True, suits_lanes=True)

    def _recompute_values(self, body: ir.Body) -> None:
        """Starts each region with the integers that it needs and that follow from the rank."""
        unstable = (walk.assigned(body) - self.local) | self.divergence.varying
        unstable.discard(self.team.rank)
        formulas: dict[ir.Var, ir.Assign] = {}
        for region in self.regions.values():
            for step in region.body:
                if isinstance(step, ir.Assign) and step.target in self.local & unstable:
                    is_known = unstable.isdisjoint(walk.reads(step) - formulas.keys())
                    if is_known and step.target.dtype.kind in "biu":
                        formulas[step.target] = step

        def inputs(var: ir.Var) -> Iterable[ir.Var]:
            return walk.reads(formulas[var]) if var in formulas else ()

        for loop, region in self.regions.items():
            needed = reachable(walk.all_reads(region.body), inputs) & formulas.keys()
            needed -= walk.assigned(region.body)
            steps = (*(step for var, step in formulas.items() if var in needed), *region.body)
            fresh = {var: dataclasses.replace(var) for var in needed}
            self.regions[loop] = region._replace(body=renamed(steps, fresh))

    def _seed_escaping(self, outline: ir.Body) -> None:
        """A variable that a region sets is each thread's own, if its value outlives the region."""
        pieces = [outline, *(region.body for region in self.regions.values())]
        users = Counter(v for body in pieces for v in walk.all_reads(body) | walk.assigned(body))
        for body in pieces[1:]:
            exposed = liveness(body).exposed
            uniform = walk.assigned(body) - self.divergence.varying
            self.seeds.update(var for var in uniform if users[var] > 1 or var in exposed)

    def _keep_values(self, body: ir.Body, outline: ir.Body) -> ir.Body:
        """Fills in the regions' loops, with a list for each variable or list that outlives one."""
        rank, size = self.team.rank, self.team.size
        lives = {loop: liveness(region.body) for loop, region in self.regions.items()}
        exposed = set[ir.Var]().union(*(live.exposed for live in lives.values()))
        exposed &= self.divergence.varying - {rank, *self.kernel.totals}
        visits: Counter[object] = Counter()
        for region in self.regions.values():
            for name in nested_launches.mentions_in(region.body):
                visits[name] += 1 + region.repeats
        kept = {
            name: _list_of(name, name.size if isinstance(name, ir.Array) else 1)
            for name in dict.fromkeys([*map(walk.target, walk.statements(body)), *self.private])
            if name and visits[name] > 1 and (isinstance(name, ir.Array) or name in exposed)
        }
        if sum(array.size * array.dtype.itemsize for array in kept.values()) > _MOST_BYTES:
            raise _NotSplittableError
        variables = {var: array for var, array in kept.items() if isinstance(var, ir.Var)}

        def own_element(access: ir.Statement) -> list[ir.Statement]:
            if not (isinstance(access, ir.Load | ir.Store) and access.array in kept):
                return [access]
            index = call("add", call("multiply", access.index[0], size), rank)
            return [dataclasses.replace(access, array=kept[access.array], index=(index,))]

        def fill(loop: ir.Statement) -> ir.Statement:
            if loop not in self.regions:
                return walk.map_bodies(loop, lambda inner: tuple(map(fill, inner)))
            steps, live = self.regions[loop].body, lives[loop]
            changed = walk.assigned(steps)
            needed = live.exposed | (changed - live.killed)
            targets = dict.fromkeys(map(walk.target, walk.statements(steps)))
            unset = [v for v in targets if v in live.exposed & exposed and v not in variables]
            used = [var for var in variables if var in needed | changed]
            zeros = (ir.Assign(var, const(0, var.dtype)) for var in unset if var)
            steps = *zeros, *walk.rewrite(steps, own_element)
            for var in used:
                load = [ir.Load(var, variables[var], (rank,))] * (var in needed)
                store = [ir.Store(variables[var], (rank,), var)] * (var in changed)
                steps = _around_uses(steps, var, load, store)
            steps = renamed(steps, {var: dataclasses.replace(var) for var in used})
            return dataclasses.replace(loop, body=steps)  # type: ignore[call-arg]

        unset_at_first = liveness(body).exposed
        zeros = tuple(
            ir.Store(array, (rank,), const(0, var.dtype))
            for var, array in variables.items()
            if var in unset_at_first
        )
        clear = [self._for_each_thread(zeros)] if zeros else []
        return *clear, *map(fill, outline)


def _around_uses(
    body: ir.Body, var: ir.Var, before: Iterable[ir.Statement], after: Iterable[ir.Statement]
) -> ir.Body:
    """Puts statements around `body`, or inside its one branch that has every use of `var`."""
    match [step for step in body if var in nested_launches.mentions_in((step,))]:
        case [ir.If(_, inner, ()) as branch] if var not in walk.reads(branch):
            changed = dataclasses.replace(branch, body=_around_uses(inner, var, before, after))
            return tuple(changed if step is branch else step for step in body)
    return *before, *body, *after


def _list_of(name: ir.Var | ir.Array, length: int) -> ir.Array:
    """A list with `length` elements for each thread."""
    return ir.Array(
        f"{name.name}_by_rank", name.dtype, 1, 0, ir.Storage.LIST, length * LARGEST_TEAM
    )
