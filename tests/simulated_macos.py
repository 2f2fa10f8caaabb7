"""Makes a Linux process look to pkport like one on macOS. It imports nothing of pkport's.

It takes away what macOS lacks, and answers `sysctlbyname`. It cannot show how Apple's compiler,
loader or math library behave.
"""

import ctypes
import ctypes.util
import os
import platform
import re
import sys
import sysconfig

# These look at the platform as they load, and are not on trial.
import numpy.linalg  # noqa: F401
import threadpoolctl  # noqa: F401

SYSCTLS = {
    "arm64": {
        "machdep.cpu.brand_string": "Apple M2",
        "hw.cpufamily": 0xDA33D83D,
        "hw.perflevel0.l2cachesize": 16 * 2**20,
        "hw.l2cachesize": 4 * 2**20,
    },
    "x86_64": {
        "machdep.cpu.brand_string": "Intel(R) Core(TM) i7-8700B CPU @ 3.20GHz",
        "machdep.cpu.vendor": "GenuineIntel",
        "hw.cpufamily": 0x0F817246,
        "hw.l3cachesize": 12 * 2**20,
        "hw.l2cachesize": 2**18,
        "hw.optional.avx512f": 0,
        **{f"hw.optional.{name}": 1 for name in ("sse4_2", "avx2_0", "fma")},
    },
}
_SYSCTL = ctypes.CFUNCTYPE(
    ctypes.c_int,
    *(ctypes.c_char_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_size_t)),
    *(ctypes.c_void_p, ctypes.c_size_t),
)


def _hide_linux_folders(event, arguments):
    if event in ("open", "os.scandir", "os.listdir"):
        if re.match(r"/(proc|sys)/", str(arguments[0])):
            raise FileNotFoundError(arguments[0])


def _load_as_macos(sysctls):
    load = ctypes.CDLL.__init__

    @_SYSCTL
    def sysctlbyname(name, place, size, *_):
        if (value := sysctls.get(name.decode())) is None:
            return -1
        data = value.encode() + b"\0" if isinstance(value, str) else value.to_bytes(8, "little")
        ctypes.memmove(place, data, len(data))
        size[0] = len(data)
        return 0

    def init(library, name, *arguments, **keywords):
        if re.fullmatch(r"lib\w+\.so\.\d+", str(name)):
            raise OSError(f"dlopen({name}): no such file")
        is_system = name == "libSystem.B.dylib"
        load(library, "libm.so.6" if is_system else name, *arguments, **keywords)
        if is_system:
            library.sysctlbyname = sysctlbyname

    ctypes.CDLL.__init__ = init


def simulate(machine):
    sysconfig.get_config_vars()  # from a module that is named for the real platform
    sys.platform = "darwin"
    platform.machine, platform.libc_ver = lambda: machine, lambda: ("", "")
    del os.sched_getaffinity, os.sched_setaffinity, os.posix_fallocate
    _load_as_macos(SYSCTLS[machine])
    sys.addaudithook(_hide_linux_folders)
