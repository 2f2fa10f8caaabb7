"""Views that are split among MPI ranks, and launches over their global range.

MPI starts at the first call, and not at the import.
"""

from pkport.distributed.dispatch import parallel_for, parallel_reduce
from pkport.distributed.mpi_buffers import staged
from pkport.distributed.view import Exchange, View
from pkport.distributed.world import rank, size

__all__ = ["Exchange", "View", "parallel_for", "parallel_reduce", "rank", "size", "staged"]
