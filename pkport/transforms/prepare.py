"""The passes that every back end runs first, in order."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from pkport.ir.nodes import Body, Kernel, Pattern
from pkport.ir.verify import verify
from pkport.transforms.localize_indexes import localize_indexes
from pkport.transforms.races.remedies import Caution, RacePlan, apply_race_remedies
from pkport.transforms.simplify import simplify
from pkport.transforms.split_scan import split_scan
from pkport.transforms.unroll_fully import unroll_table_loops


class PreparedKernel(NamedTuple):
    kernel: Kernel
    sum_body: Body | None  # a parallel scan's first loop
    in_order: bool
    races: RacePlan | None


def prepare(kernel: Kernel, *, in_order: bool, on_gpu: bool, caution: Caution) -> PreparedKernel:
    verify(kernel)
    kernel = dataclasses.replace(kernel, body=simplify(kernel.body, kernel.totals))
    sum_body = races = None
    if kernel.pattern is Pattern.SCAN and not in_order:
        sum_body = split_scan(kernel)
        in_order = sum_body is None
    if not in_order:
        kernel, races = apply_race_remedies(kernel, on_gpu=on_gpu, caution=caution)
    if kernel.pattern is not Pattern.SCAN and not kernel.team:
        kernel = dataclasses.replace(kernel, body=unroll_table_loops(kernel.body, kernel.totals))
    return PreparedKernel(localize_indexes(kernel), sum_body, in_order, races)
