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
from pkport.backends.cuda.dialect import CUDA_DIALECT
from pkport.backends.cuda.stage_rows import WARP, bytes_for_each_warp
from pkport.backends.gpu.lower import LoweredGpuKernel
from pkport.backends.printer.dialect import INTEGERS

PUT = 'extern "C" __global__ void pk_put(i64* place, const i64 value) { *place = value; }'
# The last kernel in a graph's loop.
NEXT = """\
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);

extern "C" __global__ void pk_next(const u64 condition, pk_control* run, pk_status* state,
                                   const i64 site) {
  cudaGraphSetConditional(condition, pk_goes_on(run, state, site));
}"""
# Each step has its own copy of the prelude, which sees its virtual block. These differ there, or
# belong to the whole kernel.
_IN_A_STEP: dict[str, list[str]] = {
    "pk_team_vote": ["PK_INLINE bool pk_team_vote(bool flag) { return __syncthreads_or(flag); }"],
    **{name: [] for name in ("pk_status", "pk_fault", "pk_counter", "pk_virtual_pair")},
}
_SYNCHRONISES = re.compile(r"__syncthreads|__shared__")
_SEES_THE_GRID = re.compile(r"blockIdx|gridDim")


@dataclass(frozen=True)
class Routine:
    """A kernel as a function over one virtual block. Steps that have equal ones share its code."""

    name: str
    code: str
    block: tuple[int, int]
    words: int


def own_shared_bytes(lowered: LoweredGpuKernel) -> int:
    """The shared memory that a kernel would declare, which its routine takes dynamically."""
    if codegen.skeleton(lowered) != "scan":
        return lowered.shape.threads // WARP * bytes_for_each_warp(lowered.run.scalar)
    size = sum(max(var.dtype.itemsize, 8) for var in lowered.kernel.totals)
    return lowered.rounds * lowered.shape.threads * size


def block_size(routines: Sequence[Routine]) -> int:
    return max(-(-routine.block[0] * routine.block[1] // 32) * 32 for routine in routines)


def persistent_source(routines: Sequence[Routine]) -> str:
    """The persistent kernel, which reads its steps, their grids and arguments from a table."""
    preludes = [CUDA_DIALECT.prelude(routine.code, _IN_A_STEP) for routine in routines]
    texts = [
        f"{prelude}\n\n{routine.code}" for prelude, routine in zip(preludes, routines, strict=True)
    ]
    meets = [
        bool(_SYNCHRONISES.search(text) or _SEES_THE_GRID.search(prelude))
        for prelude, text in zip(preludes, texts, strict=True)
    ]

    def code(texts: Sequence[str]) -> str:
        fields = {"routines": routines, "meets": meets, "threads": block_size(routines)}
        return CUDA_DIALECT.render("cuda_persistent.cu.jinja", texts=texts, **fields)

    shared = CUDA_DIALECT.prelude(code(["pk_counter"] * len(routines)))
    return f"{INTEGERS}\n\n{shared}\n\n{code(texts)}\n"
