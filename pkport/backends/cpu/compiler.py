"""Turns C++ text into a shared library, by running the C++ compiler."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
from pathlib import Path
from typing import Any

from pkport.backends.cpu import toolchain
from pkport.backends.cpu.processor import this_cpu
from pkport.backends.interface import Device, Scratch
from pkport.errors import CompilerError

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


def identity(target: Device | str) -> object:
    return toolchain.find().identity, _FLAGS, this_cpu().flags, this_cpu().identity


def describe() -> dict[str, Any]:
    command = toolchain.find().compiler
    banner = subprocess.check_output([*command, "--version"], text=True, errors="replace")
    return {
        "version": banner.partition("\n")[0],
        "command": shlex.join([*command, *this_cpu().flags]),
        "vector_bits": 8 * this_cpu().target.vector_bytes,
    }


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
            # The compiler's child processes would go on working after Ctrl-C.
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        details = output.decode(errors="replace")[:4000]
        raise CompilerError(f"the C++ compiler failed: {shlex.join(command)}\n{details}")


def compile_library(source: str, target: Device | str, scratch: Scratch) -> bytes:
    with scratch(_SCRATCH_BYTES) as folder:
        for step, command in enumerate(toolchain.find().commands([*_FLAGS, *this_cpu().flags])):
            _run(command, "" if step else source, folder)
        library = folder / toolchain.LIBRARY
        if not library.exists():
            raise CompilerError(f"the C++ compiler wrote no library: {shlex.join(command)}")
        return library.read_bytes()
