"""What `runtests.py --sanitize` needs: a core, and a compiler for kernels, with ASan and UBSan."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ACTIVE = "libasan" in os.environ.get("LD_PRELOAD", "")
FLAGS = "-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
# Python is not built with the sanitizers, so they come first. ASan wraps libstdc++'s `throw`.
RUNTIMES = "libasan.so", "libubsan.so", "libstdc++.so"


def build():
    """Returns the environment in which pkport, and whatever it compiles for a CPU, is sanitized."""
    digest = hashlib.sha256(f"{FLAGS} {sys.version}".encode())
    for path in sorted([*ROOT.glob("bindings/**/*.?pp"), ROOT / "CMakeLists.txt"]):
        digest.update(path.read_bytes())
    folder = ROOT / "build" / "sanitized" / digest.hexdigest()[:16]
    compiler = folder / "g++"
    if not compiler.exists():
        print("Building the core with AddressSanitizer and UndefinedBehaviorSanitizer.", flush=True)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        options = ["-Ccmake.build-type=Debug", f"-Ccmake.define.CMAKE_CXX_FLAGS={FLAGS}"]
        subprocess.run(
            [*pip, *options, "--target", folder, ROOT], env=os.environ | {"CXX": "g++"}, check=True
        )
        real = shlex.quote(shutil.which("g++"))
        compiler.write_text(f'#!/bin/sh\nunset LD_PRELOAD\nexec {real} "$@" {FLAGS}\n')
        compiler.chmod(0o755)
    unwanted = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "pkport", folder / "pkport", ignore=unwanted, dirs_exist_ok=True)
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in RUNTIMES
    ]
    return {
        "PYTHONPATH": str(folder),
        "PKPORT_CXX": str(compiler),
        "LD_PRELOAD": " ".join(runtimes),
        "PYTHONMALLOC": "malloc",
        # CPython frees little at exit, and some tests ask for more memory than there is.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def fence_views(storage):
    """Poison the padding around each new View, where a vector that overran would land unseen."""
    runtime, allocate = ctypes.CDLL(None), storage.allocate
    poison, unpoison = (runtime[f"__asan_{verb}_memory_region"] for verb in ("poison", "unpoison"))
    poison.argtypes = unpoison.argtypes = ctypes.c_void_p, ctypes.c_size_t

    def fenced(*arguments, **options):
        data = allocate(*arguments, **options)
        if hasattr(block := getattr(data, "base", None), "ctypes") and data.size:
            poison(block.ctypes.data, block.nbytes)
            unpoison(data.ctypes.data, data.nbytes)
            # NumPy and the pool both reuse blocks without ASan's knowing.
            weakref.finalize(block, unpoison, block.ctypes.data, block.nbytes)
        return data

    storage.allocate = fenced
