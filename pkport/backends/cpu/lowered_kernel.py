"""What the CPU's lowering hands to its code generator."""

from __future__ import annotations

from dataclasses import dataclass

from pkport.backends.cpu.loops.register_tiling import RegisterTile
from pkport.backends.cpu.memory.pipeline_writes import LateWrites
from pkport.backends.cpu.vectorize.vectorize_items import VectorBody
from pkport.backends.lowered_kernel import ItemLoop, LoweredKernel
from pkport.ir.build import TRUE
from pkport.ir.nodes import Body, Expr, Store
from pkport.transforms.private_bins import Ownable


@dataclass(frozen=True)
class CpuLoop(ItemLoop):
    """A loop over a tile's items. `scalar` runs the items that the vector body leaves over."""

    for_lanes: Body = ()  # `item`, with its loops reshaped for the vectoriser
    fits_lanes: Expr = TRUE  # whether a launch may run the vector body
    wide: VectorBody | None = None  # the vector body, if the loop is vectorised
    width: int = 1
    why_scalar: str = ""
    lane_bytes: int = 8  # the size of the widest type in a vector
    has_edges: bool = False  # whether the loop is partitioned, with `scalar` at the edges
    stretch: Body = ()  # runs once before the vectors between two edges
    leader: Store | None = None  # a large launch cuts rows where this store starts a cache line
    late: LateWrites | None = None


@dataclass(frozen=True, kw_only=True)
class LoweredCpuKernel(LoweredKernel):
    run: CpuLoop
    sum: CpuLoop | None
    group: RegisterTile | None
    ownable: tuple[Ownable, ...]

    def _grouping(self, loop: ItemLoop) -> str:
        assert isinstance(loop, CpuLoop)
        if not loop.wide:
            return f"no lanes: {loop.why_scalar}"
        width = self.group.width if self.group else loop.width
        return f"{width} lanes" + " away from the edges" * loop.has_edges

    def _binned_arrays(self) -> list[str]:
        return [entry.array.name for entry in self.ownable if entry.bins]
