"""A rank that ends badly ends the MPI job.

Left alone, it would wait in MPI_Finalize for ranks that are waiting for it.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import gc
import importlib
import os
import sys
from typing import Any, NoReturn

_exit_codes: list[Any] = []


def failure() -> Any:
    """While the interpreter exits: the uncaught exception, or the exit code. Else it is falsy."""
    # Test runners and debuggers set `last_value` too, to what has not reached the outermost frame.
    trace = getattr(sys, "last_traceback", None)
    if trace and trace.tb_frame.f_back is None and not hasattr(sys, "ps1"):
        return sys.last_value
    return _exit_codes[-1] if _exit_codes else None


def _watch_exit_codes() -> None:
    """Python has no hook for SystemExit. But it reads the code of one that nothing has caught."""
    slot = vars(SystemExit)["code"]

    def read(error: SystemExit) -> Any:
        code = slot.__get__(error)
        if sys._getframe().f_back is None:
            _exit_codes.append(code)
        return code

    (attributes,) = gc.get_referents(vars(SystemExit))
    attributes["code"] = property(read, slot.__set__, slot.__delete__, slot.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):  # whose own sys.exit makes no exception object

        @functools.wraps(sys.exit)
        def leave(status: Any = None, /) -> NoReturn:
            raise SystemExit(status)

        sys.exit = leave


@functools.cache
def install() -> None:
    _watch_exit_codes()
    process = os.getpid()

    @atexit.register
    def abort_if_failed() -> None:
        if failure() and os.getpid() == process and "mpi4py.MPI" in sys.modules:
            # mpi4py aborts last of all, once Python has flushed and closed its files.
            importlib.import_module("mpi4py.run").set_abort_status(failure())
