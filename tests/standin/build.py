"""Builds the stand-in CUDA driver. Run as a script, prints the folder for LD_LIBRARY_PATH."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CACHE = SOURCES.parents[1] / "build" / "standin"
LIBRARY = "libcuda.so.1"
FLAGS = ["-std=c++17", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
# Files are compiled in groups, since the standard headers take longer than most of them. Those not
# named here run once for each call and not for each instruction, and are left unoptimized.
OPTIMIZED = [
    ("-O2", ["floating"]),
    ("-O2", ["integer", "move"]),
    ("-O2", ["access", "shared", "visibility", "grid"]),
    ("-O2", ["collective", "control"]),
    ("-O1", ["compiler", "syntax"]),
]


def build() -> Path:
    """Return the folder that holds libcuda.so.1, building it if the sources have changed."""
    digest = hashlib.sha256()
    for path in sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h"), SOURCES / "build.py"]):
        digest.update(path.name.encode() + path.read_bytes())
    folder = CACHE / digest.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / LIBRARY).exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _compile(Path(scratch)).rename(folder / LIBRARY)
    return folder


def _compile(scratch: Path) -> Path:
    compiler = shutil.which("g++") or shutil.which("clang++")
    if compiler is None:
        raise RuntimeError("the stand-in CUDA driver needs g++ or clang++ on PATH")

    def compile_group(group: tuple[str, list[str]]) -> Path:
        level, names = group
        unit, output = scratch / f"{names[0]}.cpp", scratch / f"{names[0]}.o"
        unit.write_text("".join(f'#include "{SOURCES / name}.cpp"\n' for name in names))
        subprocess.run([compiler, *FLAGS, level, "-c", unit, "-o", output], check=True)
        return output

    rest = {path.stem for path in SOURCES.glob("*.cpp")}.difference(*(g[1] for g in OPTIMIZED))
    # The linker keeps the first copy of an inline function, so the unoptimized group goes last.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_group, [*OPTIMIZED, ("-O0", sorted(rest))]))
    library = scratch / LIBRARY
    link = ["-shared", "-pthread", f"-Wl,-soname,{LIBRARY}", "-Wl,-Bsymbolic", "-Wl,-z,defs"]
    subprocess.run([compiler, *link, *objects, "-o", library], check=True)
    return library


if __name__ == "__main__":
    print(build())
