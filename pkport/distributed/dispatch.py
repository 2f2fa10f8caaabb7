"""`parallel_for` and `parallel_reduce` over all ranks."""

from __future__ import annotations

from typing import Any

from pkport import _core
from pkport.distributed import call_log, reducing, shares
from pkport.distributed.view import View
from pkport.runtime import recording

shares.install()


def parallel_for(*positional: Any, **arguments: Any) -> None:
    """As `pk.parallel_for`, with global indexes. Each item runs on the rank that owns its cell.

    Every rank calls it. Ghosts that the workunit may read are exchanged first, while the items
    that need none run.

    >>> @pk.workunit
    ... def difference(i, out, u):
    ...     out[i] = u[i + 1] - u[i]
    >>> u, out = dist.View([4], periodic=True), dist.View([4])
    >>> u.scatter(np.array([0.0, 1.0, 4.0, 9.0]))
    >>> dist.parallel_for(4, difference, out=out, u=u)
    >>> out.gather(root=None)
    array([ 1.,  3.,  5., -9.])
    """
    taken = call_log.taken
    try:
        _core.share_for(*positional, **arguments)
    except BaseException:
        _note_if_refused(taken, positional, arguments)
        raise


def parallel_reduce(*positional: Any, **arguments: Any) -> Any:
    """As `pk.parallel_reduce`, with global indexes. Every rank calls it, and gets the same result.

    >>> u = dist.View([5])
    >>> u.scatter(np.array([3.0, 1.0, 4.0, 1.0, 5.0]))
    >>> dist.parallel_reduce(5, lambda i, acc: acc + i * u[i])
    32.0
    """
    taken = call_log.taken
    try:
        return reducing.reduce(positional, arguments)
    except BaseException:
        _note_if_refused(taken, positional, arguments)
        raise


def _note_if_refused(taken: int, positional: tuple[Any, ...], arguments: dict[str, Any]) -> None:
    """Log a launch that raised before it was planned, whose communicator is not known yet."""
    if call_log.taken == taken and not recording.current():
        owners = (getattr(arg, "__self__", arg) for arg in positional)
        members = (x for owner in owners for x in getattr(owner, "__dict__", {}).values())
        views = [x for x in (*arguments.values(), *members) if isinstance(x, View)]
        for log in [view._channel.calls for view in views[:1]] or call_log.only_open():
            log.add_refused()
