"""The members of a Tensor that describe it, and that compute it and read its elements."""

from __future__ import annotations

import math
import operator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pkport import classifier
from pkport.backends.interface import Device
from pkport.classifier import TensorBase
from pkport.dtypes import DType
from pkport.tensors import pending
from pkport.tensors.inputs import read_only
from pkport.tensors.tape import TapeEntry, is_recording
from pkport.tensors.values import LazyValue
from pkport.view_fields import memory_of
from pkport.views.view import View, share


class ReadableTensor(TensorBase):
    __slots__ = ("_entry", "_value")
    _value: LazyValue
    _entry: TapeEntry | None  # None unless it requires a gradient

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return self._value.type.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        dtype: DType = self._value.type.dtype
        return dtype

    @property
    def device(self) -> Device:
        """Where the elements are: the host, or a GPU."""
        return self._value.type.device

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a rank-0 Tensor has no len()")
        return self.shape[0]

    def _view(self) -> View:
        view: View = pending.data_of(self._value)
        return view

    def _memory(self) -> Any:
        if self._entry and is_recording.get():
            raise TypeError(
                "it requires a gradient, which would be lost here. Pass .detach() to go on without "
                "one, or give a function its own rule with pk.differentiable"
            )
        return memory_of(read_only(self._view()))

    def schedule(self) -> str:
        """The kernels that reading this Tensor would run, which compute all else that is pending.

        >>> "exp" in pk.exp(pk.Tensor([1.0, 2.0])).schedule()
        True
        """
        return pending.schedule(self._value)

    def compute(self) -> Self:
        """Compute it now, along with all else that is pending.

        >>> (pk.Tensor(1.0) + 1).compute().schedule()
        'nothing is pending'
        """
        self._view()
        return self

    def to_numpy(self) -> NDArray[Any]:
        """A new NumPy array with the same elements."""
        return self._view().to_numpy()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._view().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise TypeError(f"a Tensor of shape {self.shape} is not one number")
        return self._view().data.item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return share(classifier.accept(self)).__array__(dtype, copy)

    def __float__(self) -> float:
        if self._entry and is_recording.get():
            raise TypeError("a float would lose this Tensor's gradient; use .item() or .detach()")
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item() if self.dtype.kind == "c" else float(self))

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self._view())

    def __bool__(self) -> bool:
        return bool(self._view())

    def __format__(self, spec: str) -> str:
        return format(self._view(), spec)

    def __str__(self) -> str:
        return str(self._view())

    def __repr__(self) -> str:
        elements = np.array2string(self._view().data, separator=", ", prefix="Tensor(")
        where = "" if self.device.is_host else f", {self.device}"
        flag = ", requires_grad=True" if self._entry else ""
        return f"Tensor({elements}, {self.dtype}{where}{flag})"
