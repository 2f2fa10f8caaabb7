"""What a type checker knows of a View's subscripts. The core implements them."""

# The first overload that fits is the one meant.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias, overload

import numpy as np

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from pkport.views.view import View

    # What one index gives: a number, or a View with an axis fewer. A plain `View` does not say.
    Row = TypeVar("Row", default=Any)
    T = TypeVar("T")
    I: TypeAlias = int | np.integer[Any]  # noqa: E741

    class Shaped(Protocol):
        @property
        def shape(self) -> Any: ...

    Values: TypeAlias = complex | Shaped | list[Any] | tuple[Any, ...] | range
    Selection: TypeAlias = Shaped | list[Any] | tuple[Any, ...] | EllipsisType | None

    class TooManyIndexes:
        """Nothing can be done with it, and the complaint names it."""

else:
    from typing import TypeVar

    Row = TypeVar("Row")


class Indexed(Generic[Row]):
    __slots__ = ()

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: I, /) -> Row: ...
        @overload
        def __getitem__(self: Indexed[View[T]], key: tuple[I, I], /) -> T: ...
        @overload
        def __getitem__(self: Indexed[View[View[T]]], key: tuple[I, I, I], /) -> T: ...
        @overload
        def __getitem__(self: Indexed[View[View[View[T]]]], key: tuple[I, I, I, I], /) -> T: ...
        @overload
        def __getitem__(
            self: Indexed[View[View[View[View[T]]]]], key: tuple[I, I, I, I, I], /
        ) -> T: ...
        @overload
        def __getitem__(
            self: Indexed[View[View[View[View[View[T]]]]]], key: tuple[I, I, I, I, I, I], /
        ) -> T: ...
        @overload
        def __getitem__(self, key: tuple[I, I] | tuple[I, I, I], /) -> TooManyIndexes: ...
        @overload
        def __getitem__(self, key: slice, /) -> Self: ...
        @overload
        def __getitem__(self, key: Selection, /) -> View: ...
        def __getitem__(self, key: Any, /) -> Any: ...

        def __setitem__(self, key: I | slice | Selection, value: Values, /) -> None: ...
