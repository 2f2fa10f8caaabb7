"""pkport: the CPU benchmark's own functions, with index checks on, given Views on the device."""

from functools import partial

import numpy as np
from contenders import with_pkport as workunits
from problems import Arguments
from timing import Call

import pkport as pk

LEFT_OUT: dict[str, str] = {}

launch_repeatedly = workunits.launch_repeatedly


def start() -> None:
    pk.set_default_space(pk.Cuda)


def describe() -> str:
    return f"{getattr(pk, '__version__', 'unversioned')}, index checks on, no fused multiply-add"


def to_device(array: np.ndarray) -> pk.View:
    dtype = getattr(pk, array.dtype.name)
    view = pk.View(array.shape, dtype, layout=pk.Layout.LayoutRight)
    view.from_numpy(array)
    return view


def to_host(view: pk.View) -> np.ndarray:
    return view.to_numpy()


def bind(kernel: str, arguments: Arguments) -> Call:
    return partial(getattr(workunits, kernel), **arguments)
