"""Work that runs on a thread of its own. `pk.fence` waits for it, and raises its exception."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable

from pkport import _core
from pkport.strided import Data

# The tasks that are running, or whose exception is yet to be raised. Oldest first.
_pending: dict[Task, None] = {}
os.register_at_fork(after_in_child=_pending.clear)


class Task:
    """Runs `work` on a new thread. Any use of `arrays` through pkport first waits for the task.

    To stop it, another thread calls `cancel` repeatedly until `work` returns.
    """

    def __init__(
        self, work: Callable[[], None], cancel: Callable[[], None], arrays: list[Data]
    ) -> None:
        self._cancel: Callable[[], None] | None = cancel
        self._errors: list[BaseException] = []
        self._done = threading.Event()  # an interrupted Thread.join takes the thread for finished
        _pending[self] = None
        _core.add_background_run(self, arrays)
        try:
            threading.Thread(target=self._run, args=(work,), name="pkport", daemon=True).start()
        except RuntimeError:
            self._retire()
            raise

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
            self._retire()
        except BaseException as error:
            self._errors.append(error)
        self._cancel = None
        self._done.set()

    def _retire(self) -> None:
        _pending.pop(self, None)
        _core.remove_background_run(self)

    @property
    def has_succeeded(self) -> bool:
        return self._done.is_set() and not self._errors

    def cancel(self) -> None:
        while not self._done.is_set():
            if cancel := self._cancel:
                cancel()
            self._done.wait(0.01)

    def wait(self) -> None:
        """Raises the work's exception, in one waiter only. Ctrl-C cancels the work."""
        try:
            # With no limit, a signal that went to another thread would not end the wait.
            while not self._done.wait(0.05):
                pass
        except BaseException:
            self.cancel()
            raise
        self._retire()
        errors, self._errors = self._errors, []
        if errors:
            raise errors.pop()


def pending() -> list[Task]:
    return list(_pending)


def cancel_all() -> None:
    for task in pending():
        task.cancel()
