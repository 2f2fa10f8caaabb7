"""Turns C++ text into loaded code, running the compiler only when the cache has nothing."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pkport import _core
from pkport.backends.cpu import toolchain
from pkport.backends.cpu.processor import this_cpu
from pkport.errors import CompilerError
from pkport.runtime import cache

T = TypeVar("T")

_SCRATCH_BYTES = 2**20  # for the object file and the library, which are rarely a tenth of that
_FLAGS = (
    *("-std=c++17", "-O3", "-w", "-pipe", "-fPIC"),
    # Python's arithmetic: integers wrap, and a multiply and an add round separately.
    *("-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing"),
    # Nobody looks at errno or at the floating-point flags. Values are not affected.
    *("-fno-math-errno", "-fno-trapping-math"),
    # A short loop that straddles two cache lines ran a tenth slower.
    "-falign-loops=64",
    # These would need the C++ library, or only make the file longer.
    *("-fno-exceptions", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"),
)

_loaded: dict[str, _core.Entries] = {}


def _key(source: str) -> str:
    cpu = this_cpu()
    return cache.key(source, toolchain.find().identity, _FLAGS, cpu.flags, cpu.identity)


def _run(command: list[str], source: str, folder: Path) -> None:
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    ) as process:
        try:
            output, _ = process.communicate(source.encode())
        except BaseException:
            # The driver's children would go on working after Ctrl-C.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        details = output.decode(errors="replace")[:4000]
        raise CompilerError(f"the C++ compiler failed: {shlex.join(command)}\n{details}")


def _compile(source: str) -> bytes:
    with cache.scratch(_SCRATCH_BYTES) as scratch:
        for step, command in enumerate(toolchain.find().commands([*_FLAGS, *this_cpu().flags])):
            _run(command, "" if step else source, scratch)
        library = scratch / toolchain.LIBRARY
        if not library.exists():
            raise CompilerError(f"the C++ compiler wrote no library: {shlex.join(command)}")
        return library.read_bytes()


def binary(source: str) -> bytes:
    return cache.compiled(_key(source), lambda: _compile(source))


def open_library(source: str, opener: Callable[[Path], T]) -> T:
    return cache.load(_key(source), binary(source), opener)


def load(source: str) -> _core.Entries:
    key = _key(source)
    with cache.lock(key):
        if key not in _loaded:
            _loaded[key] = open_library(source, lambda path: _core.Entries(os.fsencode(path)))
        return _loaded[key]
