"""Finds the C++ compiler, and runs it to turn a source into a shared library."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pkport.backends.cpu.processor import architecture, this_cpu
from pkport.backends.interface import Device, Scratch
from pkport.config import settings
from pkport.errors import CompilerError

_OBJECT, _LIBRARY = "kernel.o", "kernel.so"
_ZIGLANG = "ziglang"
_USUAL = ("g++",), ("clang++",), ("c++",), (_ZIGLANG,)
_OLDEST_MACOS = "11.0"  # the first for Apple's processors
_LINK_MAP = 2  # RTLD_DI_LINKMAP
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


class Toolchain(NamedTuple):
    compiler: tuple[str, ...]
    linker: tuple[str, ...]  # makes the library from the object; empty if the compiler does so
    identity: str  # tells this compiler from any other without running it

    def commands(self) -> list[list[str]]:
        """The commands to run. The first reads the source from stdin; the last links."""
        translate = [*self.compiler, *_FLAGS, *this_cpu().flags, "-x", "c++", "-"]
        if self.linker:
            return [[*translate, "-c", "-o", _OBJECT], [*self.linker]]
        # Start files and the C++ library would double the time that linking takes.
        return [[*translate, "-x", "none", "-nostdlib", *_link_options()]]


class _LinkMap(ctypes.Structure):
    _fields_ = ("address", ctypes.c_void_p), ("path", ctypes.c_char_p)


@functools.cache
def _glibc_libraries() -> list[str]:
    """The paths of the C libraries that this process has loaded, for kernels to link against.

    `-lm` would need the C library's development package, and a compiler that brings its own, as
    conda's does, may have an older one with no vector routines.
    """
    paths = []
    for name in "libmvec.so.1", "libm.so.6", "libc.so.6":
        try:
            handle = ctypes.c_void_p(ctypes.CDLL(name)._handle)
        except OSError:
            continue  # glibc has vector routines for only some processors
        link_map = ctypes.POINTER(_LinkMap)()
        ctypes.CDLL("libdl.so.2").dlinfo(handle, _LINK_MAP, ctypes.byref(link_map))
        paths.append(os.path.abspath(os.fsdecode(link_map.contents.path)))
    return paths


def _link_options() -> list[str]:
    libraries = ["-lSystem"] if sys.platform == "darwin" else _glibc_libraries()
    return ["-shared", "-o", _LIBRARY, *libraries]


def _identity(files: Iterable[str], options: Sequence[str]) -> str:
    marks = [(os.path.realpath(f), os.path.getsize(f), os.path.getmtime(f)) for f in files]
    return repr((marks, options))


def _on_path(program: str, options: Sequence[str]) -> Toolchain | None:
    if not (path := shutil.which(program)):
        return None
    files = [path, *filter(None, map(shutil.which, options))]  # as in "ccache g++"
    # The path is absolute because the compiler runs in another folder.
    return Toolchain((os.path.abspath(path), *options), (), _identity(files, options))


def _in_ziglang(options: Sequence[str]) -> Toolchain | None:
    """The clang and the linker inside zig.

    `zig c++` would first spend minutes on building its own runtime libraries, and then keep a
    second copy of each kernel in a cache with no cap.
    """
    package = importlib.util.find_spec(_ZIGLANG)
    folder = package and package.origin and os.path.dirname(package.origin)
    if not (folder and (zig := shutil.which("zig", path=folder))):
        return None
    if sys.platform == "darwin":
        target = f"{architecture()}-macos{_OLDEST_MACOS}"
        # zig has no lld for Mach-O. Its own linker brings the list of libSystem's symbols.
        linker = (
            *(
                "build-lib",
                _OBJECT,
                "-dynamic",
                "-target",
                f"{architecture()}-macos.{_OLDEST_MACOS}",
            ),
            *("-lc", "-fno-compiler-rt", "-fno-ubsan-rt", "-fstrip"),
            *("--cache-dir", ".", "--global-cache-dir", ".", f"-femit-bin={_LIBRARY}"),
        )
    else:
        target, linker = f"{architecture()}-linux-gnu", ("ld.lld", _OBJECT, *_link_options())
    compiler = zig, "clang", f"--target={target}", *options
    return Toolchain(compiler, (zig, *linker), _identity([zig], options))


@functools.cache
def find() -> Toolchain:
    for program, *options in [settings.compiler] if settings.compiler else _USUAL:
        if toolchain := _in_ziglang(options) if program == _ZIGLANG else _on_path(program, options):
            return toolchain
    missing = f"{program!r}, which PKPORT_CXX or CXX names" if settings.compiler else "one"
    raise CompilerError(
        f"pkport needs a C++ compiler, and cannot find {missing}. Install the toolchain extra "
        "(`pip install 'pkport[toolchain]'`), or g++ or clang++ (`apt install g++`, "
        "`dnf install gcc-c++`, `xcode-select --install`), or set PKPORT_CXX to a compiler's path."
    )


def identity(target: Device | str) -> object:
    return find().identity, _FLAGS, this_cpu().flags, this_cpu().identity


def describe() -> dict[str, Any]:
    command = find().compiler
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
                with contextlib.suppress(PermissionError):  # from macOS, if all have just ended
                    os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        details = output.decode(errors="replace")[:4000]
        raise CompilerError(f"the C++ compiler failed: {shlex.join(command)}\n{details}")


def compile_library(source: str, target: Device | str, scratch: Scratch) -> bytes:
    with scratch(_SCRATCH_BYTES) as folder:
        for step, command in enumerate(find().commands()):
            _run(command, "" if step else source, folder)
        library = folder / _LIBRARY
        if not library.exists():
            raise CompilerError(f"the C++ compiler wrote no library: {shlex.join(command)}")
        return library.read_bytes()
