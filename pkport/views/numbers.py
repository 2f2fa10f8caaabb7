"""The conversions that let a View of one element be used wherever a number is."""

from __future__ import annotations

import math
import operator
from typing import Any


class AsNumber:
    __slots__ = ()
    data: Any
    shape: Any

    def item(self) -> Any:
        """The only element, as a Python number."""
        if (data := self.data).size != 1:
            raise TypeError(f"a View of shape {self.shape} is not one number")
        return data.item()

    def __bool__(self) -> bool:
        return bool(self.data)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        return operator.index(self.data)

    def __round__(self, digits: int | None = None) -> Any:
        self.item()  # raises TypeError unless there is one element
        element: Any = self.data.reshape(())[()]
        return round(element, digits)

    __trunc__ = __int__

    def __floor__(self) -> int:
        return int(math.floor(self.item()))  # noqa: RUF046

    def __ceil__(self) -> int:
        return int(math.ceil(self.item()))  # noqa: RUF046

    def __hash__(self) -> int:
        return object.__hash__(self) if self.shape else hash(self.data.item())

    def __format__(self, spec: str) -> str:
        return format(self.data if self.shape else self.data[()], spec)
