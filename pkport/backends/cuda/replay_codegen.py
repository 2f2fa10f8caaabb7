"""The CUDA C++ of a replay: the small kernels around a graph, and the persistent kernel.

The persistent kernel interprets a table. It holds each distinct kernel once, printed from the usual
skeleton with `threadIdx`, `blockIdx` and the barriers redefined, and runs the grid that a launch
would have as virtual blocks. So the bits are the same, and neither the order of the steps nor their
number is compiled in.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pkport.backends.cuda import codegen
from pkport.backends.gpu.lower import LoweredGpuKernel
from pkport.backends.printer import prelude
from pkport.backends.printer.source import render

_PUT = 'extern "C" __global__ void pk_put(i64* place, const i64 value) { *place = value; }'
_NEXT = """\
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);

extern "C" __global__ void pk_next(const u64 condition, pk_control* run, pk_status* state,
                                   const i64 site) {
  cudaGraphSetConditional(condition, pk_goes_on(run, state, site));
}"""
# Each step has its own copy of the sections that it uses, since they see its virtual block.
_STEP_PRELUDE = prelude.Prelude(
    lambda: (
        codegen.prelude_text()
        + "//: pk_status pk_fault pk_counter pk_virtual_pair\n// These are the whole kernel's.\n"
        + "//: pk_team_vote PK_LEFT_BARRIER\n"
        + "PK_INLINE bool pk_team_vote(bool flag) { return __syncthreads_or(flag); }\n"
        + "#define PK_LEFT_BARRIER 2\n"
    )
)
_MEETS = re.compile(r"__syncthreads|__shared__")
_SEES_THE_GRID = re.compile(r"blockIdx|gridDim")


@dataclass(frozen=True)
class Routine:
    """A kernel as a function over one virtual block. Steps that have equal ones share its code."""

    name: str
    code: str
    block: tuple[int, int]
    words: int


def put_source() -> str:
    return f"{prelude.INTEGERS}\n\n{_PUT}\n"


def next_source() -> str:
    """The last kernel in a graph's loop."""
    return f"{prelude.INTEGERS}\n\n{codegen.PRELUDE.needed_by(_NEXT)}\n\n{_NEXT}\n"


def own_shared_bytes(plan: LoweredGpuKernel) -> int:
    """What a routine takes from dynamic shared memory that its kernel would declare itself."""
    if codegen.skeleton(plan) != "scan":
        return 0
    size = sum(max(var.dtype.itemsize, 8) for var in plan.kernel.totals)
    return plan.rounds * plan.shape.threads * size


def block_size(routines: Sequence[Routine]) -> int:
    return max(-(-each.block[0] * each.block[1] // 32) * 32 for each in routines)


def persistent_source(routines: Sequence[Routine]) -> str:
    """It reads the order of the steps, their grids and their arguments from a table."""
    preludes = [_STEP_PRELUDE.needed_by(each.code) for each in routines]
    texts = [f"{own}\n\n{each.code}" for own, each in zip(preludes, routines, strict=True)]
    meets = [
        bool(_MEETS.search(text) or _SEES_THE_GRID.search(own))
        for own, text in zip(preludes, texts, strict=True)
    ]

    def code(texts: Sequence[str]) -> str:
        fields = {"routines": routines, "meets": meets, "threads": block_size(routines)}
        return render("cuda_persistent.cu.jinja", texts=texts, **fields)

    shared = codegen.PRELUDE.needed_by(code(["pk_counter"] * len(routines)))
    return f"{prelude.INTEGERS}\n\n{shared}\n\n{code(texts)}\n"
