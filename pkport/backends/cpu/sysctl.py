"""What macOS tells of its processor, in place of Linux's /proc and /sys."""

from __future__ import annotations

import ctypes
import sys

# By their names in /proc/cpuinfo, the instructions that decide the size of a vector.
_X86_FEATURES = {
    "sse4_2": "hw.optional.sse4_2",
    "avx2": "hw.optional.avx2_0",
    "fma": "hw.optional.fma",
    **{f"avx512{part}": f"hw.optional.avx512{part}" for part in ("f", "bw", "cd", "dq", "vl")},
}
# Apple's processors report no third level, and their fast cores have a larger second one.
_CACHES = "hw.l3cachesize", "hw.perflevel0.l2cachesize", "hw.l2cachesize"


def _read(name: str) -> bytes:
    """Empty if this machine has no such entry."""
    value = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(value))
    failed = ctypes.CDLL("libSystem.B.dylib").sysctlbyname(
        name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return b"" if failed else value.raw[: size.value]


def _number(name: str) -> int:
    return int.from_bytes(_read(name), sys.byteorder)


def cpuinfo() -> dict[str, str]:
    """The fields of /proc/cpuinfo that have a counterpart here."""
    return {
        "model name": _read("machdep.cpu.brand_string").rstrip(b"\0").decode(),
        "vendor_id": _read("machdep.cpu.vendor").rstrip(b"\0").decode(),
        "cpu family": hex(_number("hw.cpufamily")),
        "flags": " ".join(flag for flag, name in _X86_FEATURES.items() if _number(name)),
    }


def last_level_bytes() -> int | None:
    return next(filter(None, map(_number, _CACHES)), None)
