"""The C++ loops on one thread, which need no atomics and no second pass."""

import importlib.util
from typing import Any

from contenders import with_cpp

# A second copy of that module, with a library of its own.
_cpp = importlib.util.module_from_spec(with_cpp.__spec__)
with_cpp.__spec__.loader.exec_module(_cpp)
_cpp.FLAGS = [flag + "-simd" * (flag == "-fopenmp") for flag in with_cpp.FLAGS]
_cpp.SOURCES = with_cpp.SOURCES[:1]


def start(threads: int) -> None:
    pass


def __getattr__(name: str) -> Any:
    return getattr(_cpp, name)
