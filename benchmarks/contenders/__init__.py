"""The contenders, each imported only when it is asked for.

A contender's module has one function for each problem, taking that problem's arguments, and also
`start(threads)` and `describe()`. It may loosen a problem's tolerance in `TOLERANCES`. pkport and
Numba add `launch_repeatedly`, which holds its own loop so that no wrapper is timed with a launch.
"""

import functools
import importlib
import os
from types import ModuleType

from float_mode import preserved_float_mode
from machine import TARGET_CPU, thread_count

CONTENDERS = ("pkport", "cpp", "serial", "numba", "taichi")


@functools.cache
def load(name: str) -> ModuleType:
    # Numba reads the most threads that it will ever allow as it is imported.
    os.environ["NUMBA_NUM_THREADS"] = str(thread_count())
    if TARGET_CPU != "native":  # Taichi has no such setting
        os.environ.update(NUMBA_CPU_NAME=TARGET_CPU, NUMBA_CPU_FEATURES="")
    # Taichi switches on flush-to-zero as it starts. Its own threads keep that; ours must not.
    with preserved_float_mode():
        module = importlib.import_module(f"{__name__}.with_{name}")
        module.start(thread_count())
    return module
