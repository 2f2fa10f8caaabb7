"""How code outside views/ reaches the memory and the flags that the core keeps for a View.

These are functions, so that View has no public member for them. They are outside views/ because
the translator, an earlier layer, needs them too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from pkport._core import ViewBase
from pkport.strided import Data

# The View's ndarray or DeviceArray. Any fused calls that are still queued run first.
memory_of: Callable[[ViewBase], Data] = operator.attrgetter("_array")

# An array with the View's shape, strides, dtype and device. It waits for no queued call, so its
# elements must not be used.
metadata_of: Callable[[ViewBase], Data] = operator.attrgetter("_model")


def set_memory(view: ViewBase, data: Data) -> None:
    """Make `view` a View of `data`. Its earlier slices keep the old memory."""
    view._array = data


def is_element(value: object) -> bool:
    """Whether `value` is a View that holds a copy of one element, and so acts as a number."""
    return isinstance(value, ViewBase) and value._is_element


def is_atomic(value: object) -> bool:
    """Whether `value` is a View with the Atomic trait."""
    return isinstance(value, ViewBase) and value._is_atomic


def is_owner(value: object) -> bool:
    """Whether `value` is a View whose memory was allocated for it, unlike a slice's."""
    return isinstance(value, ViewBase) and value._is_owner


def set_flags(view: ViewBase, *, element: bool | None = None, atomic: bool | None = None) -> None:
    """Set what `is_element` and `is_atomic` say of `view`. None leaves a flag as it is."""
    if element is not None:
        view._is_element = element
    if atomic is not None:
        view._is_atomic = atomic
