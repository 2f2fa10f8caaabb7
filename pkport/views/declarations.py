"""An empty base class of View. Its stub, declarations.pyi, is for type checkers and editors."""

from typing import Generic, TypeVar

Row = TypeVar("Row")


class Declarations(Generic[Row]):
    __slots__ = ()
