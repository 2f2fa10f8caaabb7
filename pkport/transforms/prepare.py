"""The passes that every back end runs first, in order."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from pkport.ir.nodes import Body, Kernel, Pattern
from pkport.ir.verify import verify
from pkport.transforms.localize_indexes import in_local_terms
from pkport.transforms.races.remedies import Caution, RacePlan, with_race_remedies
from pkport.transforms.simplify import simplify
from pkport.transforms.split_scan import summing_pass
from pkport.transforms.unroll_fully import write_out_table_loops


class PreparedKernel(NamedTuple):
    kernel: Kernel
    summing_pass: Body | None  # of a parallel scan
    in_order: bool
    races: RacePlan | None


def prepare(kernel: Kernel, *, in_order: bool, on_gpu: bool, caution: Caution) -> PreparedKernel:
    verify(kernel)
    kernel = dataclasses.replace(kernel, body=simplify(kernel.body, kernel.totals))
    first = races = None
    if kernel.pattern is Pattern.SCAN and not in_order:
        first = summing_pass(kernel)
        in_order = first is None
    if not in_order:
        kernel, races = with_race_remedies(kernel, on_gpu=on_gpu, caution=caution)
    if kernel.pattern is not Pattern.SCAN and not kernel.team:
        kernel = dataclasses.replace(kernel, body=write_out_table_loops(kernel.body, kernel.totals))
    return PreparedKernel(in_local_terms(kernel), first, in_order, races)
