"""Whether two accesses may go to the same View. A team's scratch Views lie apart in one array."""

from __future__ import annotations

from pkport.analysis.effects import region_of
from pkport.analysis.variables import temporaries
from pkport.ir import walk
from pkport.ir.nodes import Assign, Atomic, Body, Call, Expr, Kernel, Load, Storage, Store, Var


class Aliasing:
    """It answers for the accesses of `body`, and for those that transforms make of them."""

    def __init__(self, kernel: Kernel, body: Body) -> None:
        self._kernel = kernel
        local = temporaries(body)
        assignments = walk.of_kind(body, Assign)
        self._values = {each.target: each.value for each in assignments if each.target in local}

    def may_alias(self, a: Load | Store | Atomic, b: Load | Store | Atomic) -> bool:
        if region_of(self._kernel, a.array) is not region_of(self._kernel, b.array):
            return False
        if a.array.storage is not Storage.SCRATCH:
            return True
        first, second = self._view_offset(a.index[0]), self._view_offset(b.index[0])
        return first is second or None in (first, second)

    def _view_offset(self, index: Expr) -> Var | None:
        """An index into scratch is a sum that starts with its View's offset, which is a shift."""
        value = self._values.get(index, index) if isinstance(index, Var) else index
        match value:
            case Call(op, (first, _)) if op.name == "add":
                return self._view_offset(first)
            case Call(op) if op.name == "shift_down" and isinstance(index, Var):
                return index
        return None
