"""The arguments that array functions have in common: arrays, their devices, dtypes and axes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from pkport import classifier, dtypes, strided
from pkport._core import DeviceArray
from pkport.backends.interface import HOST, Device, device_of
from pkport.dtypes import DType
from pkport.errors import DeviceError
from pkport.ir.primitives import OperandType
from pkport.runtime import recording
from pkport.strided import Data
from pkport.view_fields import memory_of, set_flags
from pkport.views import pool, small, storage
from pkport.views.view import View

Axis = int | Sequence[int] | None

_ERRORS = np.exceptions.AxisError, np.linalg.LinAlgError, IndexError, ValueError, TypeError


@pool.reclaiming
def through_numpy(data: Any, dtype: DType | None) -> NDArray[Any]:
    """A new host array that kernels can address, converted by NumPy."""
    array = np.array(data, dtype and dtype.dtype)
    if classifier.is_usable(array):
        return array
    storage.as_shape(array.shape)
    return array.astype(dtypes.as_dtype(array.dtype.newbyteorder("=")).dtype, copy=False)


def as_data(obj: Any) -> Any:
    """An array's own memory, traced if a graph is recording. Other values become a host array."""
    if isinstance(obj, View):
        data = memory_of(obj)
        if not (recorder := recording.current()):
            return data
        if recorder.is_replayed and not strided.is_traced(data):
            set_flags(obj, element=False)  # the graph must see what a later `*=` does to it
        return recorder.alias(data)
    data = classifier.accept(obj)
    if classifier.is_usable(data):
        return recording.traced(data)
    data = through_numpy(data, None)
    return recording.traced(data) if data.ndim else data


def as_operand(obj: Any) -> Any:
    """As `as_data`, but a Python number stays one, and so takes the type of the arrays."""
    return obj if is_weak(obj) else as_data(obj)


def as_data_or_tensor(obj: Any) -> Any:
    """As `as_data`, for a function that only calls others which have a form for Tensors."""
    return obj if isinstance(obj, classifier.TensorBase) else as_data(obj)


def is_weak(operand: Any) -> bool:
    return type(operand) in classifier.PYTHON_NUMBERS


def as_element(number: Any, dtype: Any) -> Any:
    """A number as an array of rank 0. Raises OverflowError if a Python int does not fit."""
    return small.quietly(np.asarray, number, dtype)


def dtype_of(data: Data) -> DType:
    return dtypes.OF_NUMPY[data.dtype]


def type_of(operand: Any) -> OperandType:
    return type(operand) if is_weak(operand) else dtype_of(operand)


def common_device(name: str, arrays: Iterable[Any]) -> Device:
    """The device that computes with `arrays`: a GPU if any is on one, and else the host."""
    devices = {device_of(data) for data in arrays if type(data) is DeviceArray} - {HOST}
    if len(devices) > 1:
        listed = " and ".join(sorted(map(str, devices)))
        raise DeviceError(f"{name}: the operands are on {listed}; move one with .to_device(...)")
    return devices.pop() if devices else HOST


def common_shape(name: str, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return max(shapes) if len({*shapes, ()}) <= 2 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(f"{name}: shapes {listed} do not broadcast") from None


def require_castable(name: str, source: Any, target: Any) -> None:
    if source.kind == "c" and target.kind not in "bc":
        raise TypeError(f"{name}: converting {source} to {target} would lose the imaginary parts")


def require_real(name: str, data: Data) -> None:
    if data.dtype.kind == "c":
        raise TypeError(f"{name} is not defined for {data.dtype}: complex numbers have no order")


def require_rank(name: str, data: Data, least: int, most: int = strided.MOST_AXES) -> None:
    if not least <= data.ndim <= most:
        expected = f"rank {least}" + " or more" * (most > least)
        raise ValueError(f"{name} takes an array of {expected}, not one of shape {data.shape}")


def one_axis(name: str, axis: Any, shape: tuple[int, ...]) -> int:
    try:
        return normalize_axis_index(operator.index(axis), len(shape))
    except TypeError:
        raise TypeError(f"{name}: an axis is an integer, not {axis!r}") from None
    except (IndexError, OverflowError):
        text = f"{name}: axis {axis} is out of bounds for shape {shape}"
        raise np.exceptions.AxisError(text) from None


def several_axes(name: str, axis: Axis, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes that `axis` names, counted from 0. None names all of them."""
    if axis is None:
        return tuple(range(len(shape)))
    if not isinstance(axis, tuple | list):
        return (one_axis(name, axis, shape),)
    axes = tuple(one_axis(name, number, shape) for number in axis)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}: the axes {tuple(axis)} of shape {shape} repeat one")
    return axes


def explained(name: str, error: Exception, *arrays: Data) -> Exception:
    """A library's error, reworded to name the function and its operands."""
    kind = next((base for base in _ERRORS if isinstance(error, base)), None)
    if kind is None or isinstance(error, DeviceError):
        return error
    operands = " and ".join(f"{data.dtype} of shape {data.shape}" for data in arrays)
    return kind(f"{name}: {str(error).strip()} (given {operands})")
