"""Operators on PyTorch's tensors, and as its custom ops."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from pkport.operators import arguments, sizes
from pkport.operators.terms import Program


def register(name: str, program: Program, call: Callable[..., Any], qualified: str) -> Any:
    torch: Any = importlib.import_module("torch")  # which is optional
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
        results = call(*(each.detach() for each in tensors))
        return _packed([each.contiguous() for each in _unpacked(results)])

    def describe(*tensors: Any) -> Any:
        for tensor, given in zip(program.inputs, tensors, strict=True):
            dtype = str(given.dtype).removeprefix("torch.")
            if dtype != tensor.dtype.name or given.ndim != len(tensor.shape):
                kind = ValueError if dtype == tensor.dtype.name else TypeError
                raise kind(arguments.mismatch(name, tensor, dtype, given.shape))
        named = arguments.named_sizes(name, program, [each.shape for each in tensors])
        device = next((each.device for each in tensors if each.is_cuda), tensors[0].device)
        return _packed(
            [
                torch.empty(
                    [sizes.value_of(size, named) for size in each.shape],
                    dtype=getattr(torch, each.dtype.name),
                    device=device,
                )
                for each in program.outputs
            ]
        )

    takes = ", ".join(f"Tensor input{k}" for k in range(len(program.inputs)))
    schema = f"({takes}) -> ({', '.join(['Tensor'] * len(program.outputs))})"
    op = torch.library.custom_op(qualified, run, mutates_args=(), schema=schema)
    op.register_fake(describe)
    return op


def _unpacked(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple) else (results,)


def _packed(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0]
