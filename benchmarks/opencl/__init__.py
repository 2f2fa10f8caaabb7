"""The OpenCL space against OpenCL C that is written by hand, on the same device.

A contender's module is as in gpu/contenders, and has `wait()` too.
"""

import importlib
from types import ModuleType

import machine

CONTENDERS = ("opencl", "pkport")


def load(names: list[str]) -> dict[str, ModuleType]:
    return {name: importlib.import_module(f"{__name__}.with_{name}") for name in names}


def describe_setup() -> dict[str, str]:
    from pkport.backends.opencl import devices

    device = devices.numbered(0)
    return machine.describe() | {"device": f"{device.name}, {device.platform.version}"}
