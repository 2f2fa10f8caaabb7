"""Finds where a loop will break before it runs, so that the rest of its body has a plain loop.

for k in range(n):          ->      end = the first k with near[k] < 0, or n
    if near[k] < 0: break           for k in range(end):
    work(near[k])                       work(near[k])
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

from pkport.analysis.cost import cost, is_innermost_unit_loop
from pkport.analysis.effects import loaded_arrays, written_arrays
from pkport.analysis.variables import temporaries
from pkport.dtypes import int64
from pkport.ir import nodes as ir
from pkport.ir import walk
from pkport.transforms.rename_variables import clone

_LEAST_WORK = 4  # times the search's


def count_trips(body: ir.Body, keep: Collection[ir.Var]) -> ir.Body:
    """For a kernel whose arrays do not overlap."""
    local = temporaries(body, keep)

    def change(block: ir.Block) -> Iterable[ir.Statement]:
        match block.body:
            case (*before, ir.For() as loop) if is_innermost_unit_loop(loop):
                return [
                    dataclasses.replace(block, body=(*before, *_split(loop, block.label, local)))
                ]
        return [block]

    return walk.rewrite_kind(body, ir.Block, change)


def _split(loop: ir.For, label: ir.Label, local: set[ir.Var]) -> ir.Body:
    """Exiting to `label` is the same as ending the loop."""
    others = (n for n, step in enumerate(loop.body) if not isinstance(step, ir.Assign | ir.Load))
    number = next(others, 0)
    match loop.body[number:]:
        case (ir.If(condition, (ir.Exit() as jump,), inner), *later) if jump.label is label:
            head, work = loop.body[:number], (*inner, *later)
        case _:
            return (loop,)
    end, found = ir.Var("end", int64), ir.Label("found")
    leave = ir.If(condition, (ir.Assign(end, loop.target), ir.Exit(found)))
    search = ir.For(loop.target, loop.start, loop.stop, loop.step, (*head, leave))
    is_independent = (
        walk.assigned((dataclasses.replace(loop, body=head),)) <= local
        and walk.all_reads(search.body).isdisjoint(walk.assigned(work))
        and loaded_arrays(head).isdisjoint(written_arrays(work))
        and not any(array.is_atomic for array in loaded_arrays(head))
    )
    if not is_independent or walk.exits(work) or cost(work) < _LEAST_WORK * cost(search.body):
        return (loop,)
    counted = dataclasses.replace(loop, stop=end, body=(*head, *work))
    return ir.Assign(end, loop.stop), ir.Block(found, clone((search,), local)), counted
