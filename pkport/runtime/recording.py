"""The hook through which a graph records a thread's array calls and launches.

While it does, arrays are traced: they have a shape, strides and an address, but nothing can reach
their elements. The core takes them for arrays on a device that does not exist.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pkport import _core, strided
from pkport.dtypes import DType
from pkport.errors import TracingError
from pkport.strided import Data
from pkport.translator.foreign import TracedNumber


class Recorder(Protocol):
    is_replayed: bool  # so it runs with no Python, and can hold nothing but kernels

    def alias(self, data: Data) -> Any:
        """A traced array that stands for `data`."""

    def is_number(self, data: Data) -> bool:
        """Whether a kernel can take it by value: a constant, or a fused function's number."""

    def allocate(
        self,
        shape: tuple[int, ...],
        dtype: DType,
        gpu: int | None,
        order: Sequence[int],
        zeroed: bool,
    ) -> Any: ...

    def depend_on(self, lookup: Callable[[], object]) -> None:
        """A fused function is traced again once this gives something else."""

    def add(self, step: Any) -> None:
        """Record a step of pkport.array.formulas."""

    def call(
        self,
        name: str,
        function: Callable[..., Any],
        outputs: Sequence[Data],
        inputs: Sequence[Data],
    ) -> None:
        """Record `function(*outputs, *inputs)`, which overwrites the outputs."""


current: Callable[[], Recorder | None] = _core.get_recorder


def traced(data: Any) -> Any:
    """`data` as array functions must see it."""
    recorder = current()
    return data if recorder is None else recorder.alias(data)


def plain(value: Any) -> Any:
    return value.pinned() if isinstance(value, TracedNumber) else value


def require_readable(data: Data, *, is_number: bool = False) -> None:
    """What was read while recording would be out of date when the record runs."""
    if current() and (strided.is_traced(data) or not is_number):
        raise TracingError(
            f"the elements of this array of shape {data.shape} are not known while @pk.fuse or a "
            "pk.Graph records, so nothing can branch on them, print them, hand them to NumPy or "
            "take a shape from them, as masks, nonzero and unique do. Choose with pk.where, or do "
            "this before or after."
        )
    if strided.is_traced(data):
        _core.refuse_traced()
