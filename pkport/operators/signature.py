"""A checked operator: its Program, and what the sizes of a call must satisfy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pkport.ir import sizes
from pkport.ir.buffers import Buffer
from pkport.ir.program import Map, Program, Reduction
from pkport.ir.sizes import Size, Symbol
from pkport.operators.syntax import Span

LARGEST_SIZE = 2**62


@dataclass(frozen=True)
class EqualSizes:
    """An index runs along axes of two arrays, which must therefore be equally long."""

    sizes: tuple[Size, Size]
    arrays: tuple[str, str]
    span: Span


@dataclass(frozen=True)
class CheckedOperator:
    program: Program  # its buffers have no device or order of axes yet
    spans: Mapping[Map | Reduction, Span]  # of each statement's result
    constraints: tuple[EqualSizes, ...]

    def in_order(self, name: str, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        names = [buffer.name for buffer in self.program.inputs]
        if len(args) > len(names) or set(named) != set(names[len(args) :]):
            passed = ", ".join([f"{len(args)} by position", *named])
            raise TypeError(f"{name} takes ({', '.join(names)}), and was given {passed}")
        return [*args, *(named[keyword] for keyword in names[len(args) :])]

    def bind_symbols(self, name: str, shapes: Sequence[Sequence[Any]]) -> dict[Symbol, Any]:
        """Raises ValueError unless shapes of the right ranks fit the inputs and each other."""
        symbols: dict[Symbol, Any] = {}
        origins: dict[Symbol, str] = {}
        inputs = [*zip(self.program.inputs, shapes, strict=True)]
        for buffer, shape in inputs:
            for size, extent in zip(buffer.shape, shape, strict=True):
                because = ""
                if isinstance(size, Symbol):
                    origins.setdefault(size, f"'{buffer.name}' of shape {tuple(shape)}")
                    because = f"; {size} is {symbols.setdefault(size, extent)} in {origins[size]}"
                if sizes.evaluate(size, symbols) != extent:
                    raise ValueError(mismatch(name, buffer, buffer.dtype, shape) + because)
        given = " and ".join(f"'{buffer.name}' {tuple(shape)}" for buffer, shape in inputs)
        for stage, span in self.spans.items():
            if problem := _range_problem(stage, symbols):
                raise ValueError(
                    f"{name}: '{stage.label}' {problem}, given {given}\n{span.describe()}"
                )
        for constraint in self.constraints:
            a, b = (sizes.evaluate(size, symbols) for size in constraint.sizes)
            if a != b:
                first, second = constraint.arrays
                raise ValueError(
                    f"{name}: '{constraint.span.spelling}' runs over {a} elements of "
                    f"'{first}', and {b} of '{second}', given {given}\n"
                    f"{constraint.span.describe()}"
                )
        return symbols


def _range_problem(stage: Map | Reduction, symbols: Mapping[Symbol, Any]) -> str | None:
    try:
        extents = [sizes.evaluate(size, symbols) for size in stage.extents]
    except ZeroDivisionError:
        return "has a range that divides by zero"
    if any(isinstance(extent, int) and extent > LARGEST_SIZE for extent in extents):
        return "has a range of over 2**62"
    if isinstance(stage, Reduction) and (op := stage.operator.name) != "add":
        rank = len(stage.out.shape)
        if any(extent == 0 for extent in extents[rank:]) and all(extents[:rank]):
            return f"is the {op} of no elements"
    return None


def type_text(dtype: Any, shape: Sequence[Any]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def declared_type(buffer: Buffer) -> str:
    return type_text(buffer.dtype, buffer.shape)


def mismatch(name: str, buffer: Buffer, dtype: Any, shape: Sequence[Any]) -> str:
    return f"{name}: '{buffer.name}' must be {declared_type(buffer)}, not {type_text(dtype, shape)}"
