"""The numbers of a fused function, which each call gives anew."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pkport.array.operands import NUMBERS
from pkport.dtypes import DType
from pkport.errors import TracingError
from pkport.graph.memory import Block
from pkport.runtime import recording
from pkport.translator.foreign import TracedNumber
from pkport.views import small


class _Place(int):
    """Stands for an earlier number."""


class Numbers:
    """What Python did with the arguments, to be done again. It also tells the traces apart."""

    def __init__(self) -> None:
        self.count = 0
        self.pinned: set[int] = set()
        self.is_looking = False  # the translator is, and it takes only their types
        # A function, its operands and its result's type; or None, a place and the value there.
        self._steps: list[tuple[Callable[..., Any] | None, Any, Any]] = []

    def new(self, value: Any) -> Number:
        self.count += 1
        return Number(self, self.count - 1, value)

    def derive(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        value = function(*(x.value if isinstance(x, Number) else x for x in operands))
        places = [_Place(x.place) if isinstance(x, Number) else x for x in operands]
        self._steps.append((function, places, type(value)))
        return self.new(value)

    def pin(self, number: Number) -> None:
        if not self.is_looking:
            self.pinned.add(number.place)
            self._steps.append((None, number.place, repr(number.value)))

    def evaluate(self, arguments: list[Any]) -> list[Any] | None:
        """All the numbers, or None if the trace does not hold for these arguments."""
        values = arguments.copy() if self._steps else arguments
        for function, operands, expected in self._steps:
            if function is None:
                if repr(values[operands]) != expected:
                    return None
                continue
            values.append(function(*[values[x] if type(x) is _Place else x for x in operands]))
            if type(values[-1]) is not expected:
                return None
        return values


def _converted(value: Any, dtype: DType) -> Any:
    if (
        type(value) is float and dtype.kind == "f" and 1e-37 < abs(value) < 1e38
    ):  # nothing to warn of
        return dtype.dtype.type(value)
    if isinstance(value, complex | np.complexfloating) and dtype.kind not in "bc":
        raise TypeError(f"a {dtype} View cannot hold {value!r}")
    return small.quietly(np.asarray, value, dtype.dtype)[()]


def _arithmetic(function: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if not all(isinstance(each, NUMBERS) for each in others):
            return NotImplemented
        return self.derive(function, *((*others, self) if is_reflected else (self, *others)))

    return method


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **keywords: function(self.pinned(), *args, **keywords)


class Number(TracedNumber):
    """Arithmetic on it is recorded. Whatever needs its very value ties the trace to that."""

    def __init__(self, numbers: Numbers, place: int, value: Any) -> None:
        self.numbers: Numbers = numbers
        self.place, self.value = place, value
        self._places: dict[DType, int] = {}  # of its conversions

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def _is_live(self) -> bool:
        """After its trace, or once the trace is tied to its value, it is just that value."""
        is_own = getattr(recording.current(), "numbers", None) is self.numbers
        return is_own and self.place not in self.numbers.pinned

    def derive(self, function: Callable[..., Any], *operands: Any) -> Any:
        operands = tuple(
            x.value if isinstance(x, Number) and not x._is_live() else x for x in operands
        )
        live = next((each for each in operands if isinstance(each, Number)), None)
        return live.numbers.derive(function, operands) if live is not None else function(*operands)

    def pinned(self) -> Any:
        if self._is_live():
            self.numbers.pin(self)
        return self.value

    def as_array(self, dtype: DType) -> Any:
        if not self._is_live():
            return np.asarray(_converted(self.value, dtype))
        block = Block.new(self.numbers, (), dtype, None, ())
        if dtype not in self._places:
            self._places[dtype] = self.derive(_converted, self, dtype).place
        block.number = self._places[dtype]
        return block.whole(writeable=False)

    def __deepcopy__(self, memo: Any) -> Number:
        return self

    def __bool__(self) -> bool:
        if not self._is_live():
            return bool(self.value)
        raise TracingError(
            "a fused function cannot branch on a number among its arguments, since each call gives "
            "it anew. Pass a bool, choose with pk.where, or branch outside."
        )

    def __array_ufunc__(self, ufunc: Any, how: str, *inputs: Any, **keywords: Any) -> Any:
        if how == "__call__" and not keywords and all(isinstance(x, NUMBERS) for x in inputs):
            return self.derive(ufunc, *inputs)
        return getattr(ufunc, how)(*map(recording.plain, inputs), **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"'{type(self.value).__name__}' object has no attribute '{name}'")
        return getattr(self.pinned(), name)

    def __repr__(self) -> str:
        return f"<a traced {type(self.value).__name__}>" if self._is_live() else repr(self.value)

    __int__, __float__, __complex__ = _pinning(int), _pinning(float), _pinning(complex)
    __index__, __hash__ = _pinning(operator.index), _pinning(hash)
    __array__, __format__, __str__ = _pinning(np.array), _pinning(format), _pinning(str)
    __divmod__, __round__ = _pinning(divmod), _arithmetic(round)
    __rdivmod__ = _pinning(lambda value, other: divmod(other, value))
    __floor__, __ceil__ = _arithmetic(math.floor), _arithmetic(math.ceil)
    __trunc__ = _arithmetic(math.trunc)


for _name in "abs neg pos invert eq ne lt le gt ge".split():  # noqa: SIM905
    setattr(Number, f"__{_name}__", _arithmetic(getattr(operator, f"__{_name}__")))
for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _arithmetic(_function))
    setattr(Number, f"__r{_name}__", _arithmetic(_function, is_reflected=True))
