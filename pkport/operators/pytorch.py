"""Operators on PyTorch's tensors, and as its custom ops."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

from pkport.ir import sizes
from pkport.operators.signature import CheckedOperator, mismatch


def register(name: str, checked: CheckedOperator, call: Callable[..., Any], qualified: str) -> Any:
    torch: Any = importlib.import_module("torch")  # which is optional
    program, is_single = checked.program, len(checked.program.outputs) == 1
    if not isinstance(qualified, str) or not re.fullmatch(
        r"[A-Za-z]\w*::[A-Za-z]\w*", qualified, re.A
    ):
        raise ValueError(f"a custom op's name is like 'library::{name}', not {qualified!r}")
    if not program.inputs:
        raise ValueError(f"{name} has no inputs, from which PyTorch would tell its device")

    def run(*tensors: Any) -> Any:
        # PyTorch itself sees to backward: it calls the op's formula, or raises that there is none.
        # But forward mode would take the derivative for zero, and hides its tangents from here.
        if torch.autograd.forward_ad._current_level >= 0:
            raise RuntimeError(f"{name} cannot run while forward-mode gradients are being taken")
        results = call(*(tensor.detach() for tensor in tensors))
        return results.contiguous() if is_single else tuple(x.contiguous() for x in results)

    def infer_results(*tensors: Any) -> Any:
        for buffer, tensor in zip(program.inputs, tensors, strict=True):
            dtype = str(tensor.dtype).removeprefix("torch.")
            if dtype != buffer.dtype.name or tensor.ndim != len(buffer.shape):
                kind = ValueError if dtype == buffer.dtype.name else TypeError
                raise kind(mismatch(name, buffer, dtype, tensor.shape))
        symbols = checked.bind_symbols(name, [tensor.shape for tensor in tensors])
        device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
        results = []
        for out in program.outputs:
            shape = [sizes.evaluate(size, symbols) for size in out.shape]
            results.append(torch.empty(shape, dtype=getattr(torch, out.dtype.name), device=device))
        return results[0] if is_single else tuple(results)

    takes = ", ".join(f"Tensor input{k}" for k in range(len(program.inputs)))
    schema = f"({takes}) -> ({', '.join(['Tensor'] * len(program.outputs))})"
    op = torch.library.custom_op(qualified, run, mutates_args=(), schema=schema)
    op.register_fake(infer_results)
    return op
