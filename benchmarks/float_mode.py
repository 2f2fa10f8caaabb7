"""Keeps one contender's floating-point mode from reaching the others."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def preserved_float_mode() -> Iterator[None]:
    """Restore this thread's floating-point environment afterwards."""
    process = ctypes.CDLL(None)
    saved = ctypes.create_string_buffer(256)  # Larger than any platform's fenv_t.
    process.fegetenv(saved)
    try:
        yield
    finally:
        process.fesetenv(saved)


def require_subnormals(contender: str) -> None:
    """Raise if the contender that has just run left flush-to-zero on."""
    if sys.float_info.min / 2 == 0.0:
        raise RuntimeError(f"{contender} switched on flush-to-zero, which would affect the others")
