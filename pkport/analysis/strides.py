"""How far an index moves when a counter moves by one."""

from __future__ import annotations

from collections.abc import Container, Sequence

from pkport.analysis.affine import AffineForm, Algebra
from pkport.dtypes import int64
from pkport.ir import walk
from pkport.ir.nodes import Call, Const, Expr, Var


class Strides:
    """Strides against one counter. A `changing` variable has none until `follow` gives it one."""

    def __init__(self, counter: Var, changing: Container[Var] = ()) -> None:
        self._algebra = Algebra()
        self._counter = self._algebra.of(counter)
        self._changing = changing
        self._followed = {counter}

    def follow(self, var: Var, stride: int) -> None:
        self._followed.add(var)
        self._algebra.bind(var, self._moving(stride))

    def of(self, expr: Expr) -> int | None:
        """The stride of `expr`, or None if it is not a constant."""
        if expr.dtype is not int64:
            return None
        if any(var in self._changing for var in walk.variables(expr) - self._followed):
            return None
        return self._algebra.of(expr).stride(self._counter)

    def of_call(self, call: Call, strides: Sequence[int]) -> int | None:
        """The stride of `call`, given the `strides` of its operands."""
        args = tuple(
            self._algebra.of(arg) if isinstance(arg, Const) else self._moving(stride)
            for arg, stride in zip(call.args, strides, strict=True)
        )
        form = self._algebra.apply(call.op.name, args, call.dtype, call.args[0].dtype)
        return form.stride(self._counter)

    def _moving(self, stride: int) -> AffineForm:
        return self._algebra.atom("start", int64, (), object()).plus(self._counter, stride)
