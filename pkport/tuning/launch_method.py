"""Gives Launch its `tune` method, since parallel/ is an earlier layer than the search."""

from __future__ import annotations

from pkport.parallel.launch import Launch


def tune(self: Launch, trials: int = 20, *, progress: bool = True) -> Launch:
    """A new launch with the fastest of `trials` schedules, which later launches then use too.

    The search runs on copies of the data, and keeps the default unless it is clearly beaten.

    >>> @pk.workunit
    ... def count(i, x):
    ...     x[i] += 1
    >>> x = np.zeros(3)
    >>> tuned = pk.prepare(pk.parallel_for, 3, count, x=x).tune(trials=2, progress=False)
    >>> tuned(), x
    (None, array([1., 1., 1.]))
    """
    from pkport.tuning import search  # only those who tune pay for this import

    return search.tune(self, trials, progress=progress)


Launch.tune = tune  # type: ignore[method-assign]
