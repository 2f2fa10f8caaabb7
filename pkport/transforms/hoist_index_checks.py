"""Moves index checks out of the kernel, into one test of the whole range before the launch.

k = checked(i + 1, x.shape[0])      ->      k = i + 1, and the guard tests begin + 1 to end
"""

from __future__ import annotations

from pkport.analysis.guard import GuardBuilder
from pkport.analysis.ranges import bounded_indexes
from pkport.ir import walk
from pkport.ir.nodes import Assign, Body, Kernel
from pkport.transforms.simplify import simplify


def hoist_index_checks(kernel: Kernel, body: Body, guard: GuardBuilder) -> Body:
    """Drop the check of each index that the launch's arguments bound, and add it to `guard`."""
    unchecked = {
        check: [Assign(check.target, value, position=check.position)]
        for check, value in bounded_indexes(kernel, body, guard).items()
    }
    return simplify(walk.replace(body, unchecked), kernel.totals)
