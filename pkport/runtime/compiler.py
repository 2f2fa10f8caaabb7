"""Turns C++ text into loaded code, running the compiler only when the cache has nothing."""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from pkport import _core
from pkport.config import settings
from pkport.errors import CompilerError
from pkport.runtime import cache
from pkport.runtime.cpu import this_cpu

_FLAGS = (
    *("-std=c++17", "-O3", "-w", "-pipe", "-shared", "-fPIC"),
    # Python's arithmetic: integers wrap, and a multiply and an add round separately.
    *("-fwrapv", "-ffp-contract=off", "-fno-strict-aliasing"),
    # Nobody looks at errno or at the floating-point flags. Values are not affected.
    *("-fno-math-errno", "-fno-trapping-math"),
    # Start files and the C++ library would double the time that linking takes.
    *("-nostdlib", "-fno-exceptions", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"),
)

_loaded: dict[str, _core.Entries] = {}


@functools.cache
def _compiler() -> tuple[tuple[str, ...], str]:
    """The command, and what tells this compiler from any other without running it."""
    for choice in [settings.compiler] if settings.compiler else ["g++", "clang++", "c++"]:
        program, *options = [choice] if os.path.isfile(choice) else shlex.split(choice)
        if found := shutil.which(program):
            files = [found, *filter(None, map(shutil.which, options))]  # as in "ccache g++"
            marks = [(os.path.realpath(f), os.path.getsize(f), os.path.getmtime(f)) for f in files]
            return (found, *options), repr((marks, options))
    missing = (
        f"'{settings.compiler}', which PKPORT_CXX or CXX names" if settings.compiler else "one"
    )
    raise CompilerError(
        f"pkport needs a C++ compiler, and cannot find {missing}. Install g++ or clang++ "
        "(`apt install g++`, `dnf install gcc-c++`), or set PKPORT_CXX to a compiler's path."
    )


def _key(source: str) -> str:
    return cache.key(source, _compiler()[1], _FLAGS, this_cpu().flags, this_cpu().identity)


def _compile(source: str) -> bytes:
    with cache.scratch() as scratch:
        command = [
            *_compiler()[0],
            *_FLAGS,
            *this_cpu().flags,
            "-x",
            "c++",
            "-",
            "-o",
            "kernel.so",
            "-lm",
            "-lc",
        ]
        with subprocess.Popen(
            command,
            cwd=scratch,
            env=os.environ | {"TMPDIR": scratch},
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
        library = Path(scratch, "kernel.so")
        if process.returncode or not library.exists():
            details = output.decode(errors="replace")[:4000]
            raise CompilerError(f"the C++ compiler failed: {shlex.join(command)}\n{details}")
        return library.read_bytes()


def binary(source: str) -> bytes:
    return cache.compiled(_key(source), lambda: _compile(source))


def load(source: str) -> _core.Entries:
    key = _key(source)
    with cache.lock(key):
        if key not in _loaded:
            content = binary(source)
            # A private copy: truncating a mapped cache entry would crash this process.
            with cache.scratch() as scratch:
                path = Path(scratch, f"{key}.so")
                path.write_bytes(content)
                _loaded[key] = _core.Entries(os.fsencode(path))
        return _loaded[key]
