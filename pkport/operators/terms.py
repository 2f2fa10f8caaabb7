"""What an operator means: typed statements, with the range of every index."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from pkport.dtypes import DType, int64
from pkport.ir.nodes import Const
from pkport.ir.primitives import Primitive
from pkport.operators.sizes import Size
from pkport.operators.text import Span


@dataclass(frozen=True)
class Axis:
    """The value of one of the statement's indexes."""

    name: str
    dtype = int64


@dataclass(frozen=True)
class Length:
    size: Size
    dtype = int64


@dataclass(frozen=True, eq=False)
class Read:
    """`spans` are those of the indexes. Without them, the read is known to be in range."""

    tensor: Tensor
    index: tuple[Term, ...]
    spans: tuple[Span, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


@dataclass(frozen=True, eq=False)
class Apply:
    """The operands already have the types of the primitive's signature."""

    op: Primitive
    args: tuple[Term, ...]
    dtype: DType
    span: Span


@dataclass(frozen=True, eq=False)
class Cast:
    value: Term
    dtype: DType


@dataclass(frozen=True, eq=False)
class Choice:
    """Only the side that is chosen may read memory or fault."""

    condition: Term
    chosen: Term
    otherwise: Term
    dtype: DType


Term = Const | Axis | Length | Read | Apply | Cast | Choice


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input, or the result of a statement."""

    name: str
    dtype: DType
    shape: tuple[Size, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, eq=False)
class Definition:
    """`tensor[axes]` is `value`, or with a `fold`, its sum or extreme over the `reduced` axes."""

    tensor: Tensor
    axes: tuple[str, ...]
    value: Term
    fold: str | None  # a primitive's name
    reduced: Mapping[str, Size]
    span: Span


@dataclass(frozen=True)
class Agreement:
    """An index runs along two axes, which must therefore be equally long."""

    sizes: tuple[Size, Size]
    tensors: tuple[str, str]
    span: Span


@dataclass(frozen=True)
class Program:
    name: str
    inputs: tuple[Tensor, ...]
    definitions: tuple[Definition, ...]
    outputs: tuple[Tensor, ...]
    typical: Mapping[str, int]  # the named sizes to arrange and tune the loops for
    agreements: tuple[Agreement, ...]
