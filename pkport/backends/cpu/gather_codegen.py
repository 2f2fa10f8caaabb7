"""Prints the statements that partial vectorisation makes, with the functions of `gathers.h`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from pkport.backends.cpu.statements import CpuStatements
from pkport.backends.cpu.vectorize.moves.gathers import (
    LoadSpilledPieces,
    LoadTable,
    LookUp,
    SpillOffsets,
    first_element,
)
from pkport.backends.cpu.vectorize.partial.vectorize_partially import OrderedLoop, StoreCompressed
from pkport.dtypes import float32, float64
from pkport.ir import nodes as ir
from pkport.ir import walk


class GatherPrinter(CpuStatements):
    def _statement(self, statement: ir.Statement) -> Iterator[str]:
        expr = self.expr
        match statement:
            case SpillOffsets(offsets, (place,), rows, source=source, axis=axis):
                scaled = expr.operand(rows) + self._times_stride(source, axis)
                yield f"pk_spill({expr(offsets)}, {expr(place)}, {scaled});"
            case StoreCompressed(value=value, mask=ir.Var() as mask):
                address = self.address(statement)
                yield f"pk_store_compressed({address}, {expr(value)}, {expr(mask)});"
            case OrderedLoop(body=body):
                *lines, closing = super()._statement(statement)
                yield from lines
                for var in dict.fromkeys(map(walk.target, body)):
                    if var and var not in self._local and var.dtype in (float32, float64):
                        yield f"  pk_keep_in_register({expr(var)});"
                yield closing
            case _:
                yield from super()._statement(statement)

    def _advance(self, loop: ir.For, counter: str) -> str:
        if isinstance(loop, OrderedLoop):
            return f"{counter} = pk_opaque({counter} + 1)"
        return super()._advance(loop, counter)

    def _load(self, load: ir.Load) -> str:
        expr, array = self.expr, load.array
        match load:
            case LoadSpilledPieces(pieces=pieces):
                shape = f"{pieces.length}, {pieces.first}, {array.dtype.itemsize}"
                place = f"{self.address(load)}, &{expr(load.spilled)}[{expr(load.place)}]"
                return f"pk_load_pieces<{expr.stored_type(array.dtype)}, {shape}>({place})"
            case LoadTable():
                return f"pk_load_table<{expr.stored_type(array.dtype)}>({self._table(load)})"
            case LookUp(axis=axis):
                offsets = expr.operand(load.index[axis]) + self._times_stride(array, axis)
                args = [self._table(load), expr(load.table), offsets]
                if load.spilled and load.place:
                    args.append(f"&{expr(load.spilled)}[{expr(load.place)}]")
                return f"pk_look_up({', '.join(args)})"
        return super()._load(load)

    def _table(self, load: LoadTable | LookUp) -> str:
        """The address of the table's first element, and the offset of its last."""
        first = self.address(dataclasses.replace(load, index=first_element(load)))
        extent = self.expr.extent(load.array, load.axis)
        return f"{first}, ({extent} - 1){self._times_stride(load.array, load.axis)}"

    def _times_stride(self, array: ir.Array, axis: int) -> str:
        return "" if axis == array.unit_axis else f" * {self.expr.stride(array, axis)}"
