"""Launches an item's function as a workunit, with every setting at its default."""

import inspect
from collections.abc import Callable
from functools import partial

import pkport as pk
from wide.cases import Arguments, Case


def bind(case: Case, size: int, arguments: Arguments) -> Callable[[], object]:
    starts, ends = zip(*case.ranges(size), strict=True)
    policy = pk.MDRangePolicy(starts, ends) if len(ends) > 1 else pk.RangePolicy(*starts, *ends)
    reduces = "acc" in inspect.signature(case.item).parameters
    launch = pk.parallel_reduce if reduces else pk.parallel_for
    return partial(launch, policy, pk.workunit(case.item), **arguments)
