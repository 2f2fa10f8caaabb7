"""`pk.Timer`."""

from __future__ import annotations

import time

from pkport.runtime.devices import fence


class Timer:
    """A stopwatch. It waits for the GPUs whenever it is started or read, so it times their work.

    >>> timer = pk.Timer()
    >>> timer.seconds() >= 0
    True
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start again from zero."""
        fence()
        self._start = time.perf_counter()

    def seconds(self) -> float:
        """The time since it was made, or last reset."""
        fence()
        return time.perf_counter() - self._start
