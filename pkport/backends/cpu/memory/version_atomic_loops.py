"""Gives an innermost loop a twin with plain updates, for a thread that has the array to itself.

    for k: atomic add(a[j, k], x)      ->      if owns_a: for k: a[j, k] += x
                                               else:      for k: atomic add(a[j, k], x)

The C++ compiler vectorises the twin, and would not take the test out of the loop by itself.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from pkport.analysis.variables import temporaries
from pkport.ir import build, walk
from pkport.ir.nodes import Atomic, Block, Body, For, If, Lanes, Load, Loop, Statement, Store, Var
from pkport.transforms.inner_loops import renamed


def with_own_loops(body: Body, keep: Collection[Var]) -> Body:
    if not any(isinstance(s, Atomic) and s.is_own for s in walk.statements(body)):
        return body
    local = temporaries(body).difference(keep)

    def versioned(loop: Statement) -> Iterable[Statement]:
        if not isinstance(loop, For) or loop.level:
            return [loop]
        inside = list(walk.statements(loop.body))
        atomics = [s for s in inside if isinstance(s, Atomic)]
        flags = [
            atomic.is_own for atomic in atomics if atomic.is_own and not atomic.operands[0].wide
        ]
        if not 0 < len(flags) == len(atomics):
            return [loop]
        if any(isinstance(s, For | Loop | Block | Lanes) for s in inside):
            return [loop]
        twin = renamed(walk.rewrite((loop,), _plain), local)
        owns_all = build.joined(build.both, [*dict.fromkeys(flags)])
        return [If(owns_all, twin, (loop,), position=loop.position)]

    return walk.rewrite(body, versioned)


def _plain(update: Statement) -> Iterable[Statement]:
    if not isinstance(update, Atomic):
        return [update]
    old, place = Var("held", update.array.dtype), (update.array, update.index)
    return (
        Load(old, *place, position=update.position),
        Store(*place, build.updated(update, old, update.operands), position=update.position),
    )
