"""One turn of sections/ranks.py: `mpi_job.py CONTENDER SECONDS SIDE...` prints its results as JSON.

"threads" is one process with ordinary Views and launches. "ranks" runs under `mpiexec -n 2`.
"""

import hashlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import pkport as pk
from pkport import distributed as dist

BATCHES = 9
CHECKED_STEPS = 4
MESSAGE_BYTES = 8, 2**13, 2**22


@pk.workunit
def diffuse(i, j, new, u):
    neighbours = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    new[i, j] = u[i, j] + 0.2 * (neighbours - 4 * u[i, j])


@pk.workunit
def add_up(i, acc, u):
    acc += u[i]


def seconds_of(call: Callable[[], Any], duration: float, agree: Callable[[int], int]) -> float:
    """The median over batches. Ranks must `agree` on a batch's length."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    batch(2)
    count = agree(max(1, int(duration / BATCHES / batch(3))))
    return statistics.median(batch(count) for _ in range(BATCHES))


def heat(api: Any, side: int, measure: Callable[[Any], float]) -> dict[str, Any]:
    """`api` is pkport or pkport.distributed."""
    u, new = api.View([side, side]), api.View([side, side])
    start = 1 + np.random.default_rng(0).random((side, side))
    for each in u, new:
        each.scatter(start) if api is dist else each.from_numpy(start)
    interior = pk.MDRangePolicy([1, 1], [side - 1, side - 1])

    def step() -> None:
        nonlocal u, new
        api.parallel_for(interior, diffuse, new=new, u=u)
        u, new = new, u

    for _ in range(CHECKED_STEPS):
        step()
    field = u.gather(root=None) if api is dist else u.to_numpy()
    return {"digest": hashlib.sha256(field).hexdigest(), "seconds": measure(step)}


def message(comm: Any, size: int, measure: Callable[[Any], float]) -> float:
    """Half of a round trip."""
    view, other = pk.ones((size // 8,)), 1 - comm.rank
    first, second = (comm.Recv, comm.Send) if comm.rank else (comm.Send, comm.Recv)
    return measure(lambda: (first(view, other), second(view, other))) / 2


def main() -> None:
    api, duration = {"threads": pk, "ranks": dist}[sys.argv[1]], float(sys.argv[2])
    comm = dist.world.mpi().COMM_WORLD if api is dist else None

    def measure(call: Callable[[], Any]) -> float:
        return seconds_of(call, duration, comm.bcast if comm else int)

    results: dict[str, Any] = {
        "heat": {side: heat(api, int(side), measure) for side in sys.argv[3:]}
    }
    if comm:
        results["message"] = {size: message(comm, size, measure) for size in MESSAGE_BYTES}
        u = dist.View([2])
        results["reduce"] = measure(lambda: dist.parallel_reduce(2, add_up, u=u))
        results["library"] = " ".join(map(str, dist.world.mpi().get_vendor()))
    if not comm or comm.rank == 0:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
