"""The launch behind each of pkport's benchmark functions, bound but not run. It needs no GPU."""

from functools import partial
from typing import Any

from contenders import with_pkport
from problems import Arguments

import pkport as pk

ARCHITECTURE = "sm_90"


class _Recorder:
    """Stands in for the module `pk`, and prepares a launch where that would run it."""

    def __init__(self) -> None:
        self.launches: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        found = getattr(pk, name)
        return partial(self._record, found) if name.startswith("parallel_") else found

    def _record(self, dispatch: Any, /, *positional: Any, **keywords: Any) -> None:
        self.launches.append(pk.prepare(dispatch, *positional, **keywords))


def prepared(kernel: str, arguments: Arguments) -> Any:
    recorder = with_pkport.pk = _Recorder()
    try:
        getattr(with_pkport, kernel)(**arguments)
    finally:
        with_pkport.pk = pk
    (launch,) = recorder.launches
    return launch
