"""The passes that every back end runs first, in order."""

from __future__ import annotations

import dataclasses

from pkport.ir.nodes import Body, Kernel, Pattern
from pkport.ir.verify import verify
from pkport.transforms.localize_indexes import localize_indexes
from pkport.transforms.races.remedies import Caution, RacePlan, apply_race_remedies
from pkport.transforms.select_elements import select_elements
from pkport.transforms.shrink_temporaries import shrink_temporaries
from pkport.transforms.simplify import simplify
from pkport.transforms.split_scan import split_scan
from pkport.transforms.tabulate_lists import tabulate_lists
from pkport.transforms.unroll_fully import unroll_table_loops


def prepare(
    kernel: Kernel, *, in_order: bool, on_gpu: bool, caution: Caution
) -> tuple[Kernel, Body | None, bool, RacePlan | None]:
    """Also returns a parallel scan's first loop, whether items run in order, and the race plan."""
    verify(kernel)
    kernel = dataclasses.replace(kernel, body=simplify(kernel.body, kernel.totals))
    if on_gpu or (kernel.team and not kernel.team.is_solo):
        kernel = shrink_temporaries(kernel)
    sum_body = races = None
    if kernel.pattern is Pattern.SCAN and not in_order:
        sum_body = split_scan(kernel)
        in_order = sum_body is None
    if not in_order:
        kernel, races = apply_race_remedies(kernel, on_gpu=on_gpu, caution=caution)
    if kernel.pattern is not Pattern.SCAN and not kernel.team:
        body = select_elements(unroll_table_loops(kernel.body, kernel.totals), kernel.totals)
        kernel = dataclasses.replace(kernel, body=tabulate_lists(body))
    return localize_indexes(kernel), sum_body, in_order, races
