"""One small piece of host memory in which fused functions keep their temporaries.

A temporary then has the same address on each call, so it costs neither an allocation nor the work
of finding its parts, which for small arrays take longer than the kernels do.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from pkport import _core
from pkport.graph.memory import Block
from pkport.graph.plan import Task

_BYTES, _CACHE_LINE = 2**21, 64

# Held during a call. Another thread's call meanwhile allocates its temporaries, and does not wait.
lock = threading.Lock()


@functools.cache
def _memory() -> Any:
    raw = np.empty(_BYTES + _CACHE_LINE, np.uint8)
    return raw[-_core.address(raw) % _CACHE_LINE :]


def places(tasks: Sequence[Task]) -> dict[Block, Any]:
    """Memory for those temporaries that fit. Two share some only if no task needs both."""
    found: dict[Block, Any] = {}
    taken: dict[Block, tuple[int, int]] = {}
    for task in tasks:
        for block in task.starts:
            size = -(-math.prod(block.shape) * block.dtype.itemsize // _CACHE_LINE) * _CACHE_LINE
            spans = itertools.pairwise([(0, 0), *sorted(taken.values()), (_BYTES, _BYTES)])
            start = next((end for (_, end), (begin, _) in spans if begin - end >= size), None)
            if block.gpu is None and size and start is not None:
                taken[block] = start, start + size
                found[block] = np.ndarray(
                    block.shape, block.dtype.dtype, _memory(), start, block.strides
                )
        for block in task.ends:
            taken.pop(block, None)
    return found
