"""Elementwise operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pkport.array import elementwise, operands
from pkport.array.api import data_types, elementwise_functions
from pkport.dtypes import DType
from pkport.graph.operations import Converter
from pkport.graph.operations import _converter as converter
from pkport.ir.primitives import COMPARISONS, FUNCTIONS, function_signature
from pkport.ir.primitives.table import Formula, unchanged
from pkport.tensors.nodes import CACHED, Op, Rule, Spec, place_of, rule, spec_of

_PLACES = {"a": 0, "b": 1, "c": 2, "out": -1}


class _Functions:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(elementwise_functions.compute, name)


def _rule(formula: Formula | None, operand: Spec, result: Spec) -> Rule | None:
    if formula is None:
        return None
    is_alike = (operand.shape, operand.dtype) == (result.shape, result.dtype)
    if formula is unchanged and is_alike:
        return Rule(None)
    names = formula.__code__.co_varnames[2 : formula.__code__.co_argcount]
    return rule(operand, functools.partial(formula, _Functions()), *map(_PLACES.__getitem__, names))


def _converter(name: str, own: Any, wanted: DType, specs: Sequence[Spec]) -> Converter | None:
    if isinstance(own, DType):
        return None
    if name in COMPARISONS and own is int and wanted.kind in "biu":
        other = next(spec.model()._array for spec in specs if isinstance(spec.dtype, DType))
        return lambda number: elementwise.exactly_compared(number, other)[()]
    return converter(own, wanted)


@functools.lru_cache(CACHED)
def function(name: str, *specs: Spec) -> Op:
    inputs, dtype = function_signature(name, *(each.dtype for each in specs))
    shape = operands.common_shape(name, [each.shape for each in specs])
    result = spec_of(shape, dtype, place_of(name, specs))
    formulas = FUNCTIONS[name].derivative if dtype.kind == "f" else ()
    return Op(
        functools.partial(elementwise_functions.compute, name),
        result,
        tuple(_rule(each, spec, result) for each, spec in zip(formulas, specs, strict=False)),
        may_fault=bool(FUNCTIONS[name].domain_for(inputs[-1])),
        converters=tuple(
            _converter(name, spec.dtype, wanted, specs)
            for spec, wanted in zip(specs, inputs, strict=True)
        ),
    )


@functools.lru_cache(CACHED, typed=True)
def power(exponent: float, x: Spec) -> Op:
    """With the exponent in the code, where it may become products or a root."""
    kind: Any = type(exponent)
    op = function("pow", x, spec_of((), kind, None))
    formula = FUNCTIONS["pow"].derivative[0]
    assert formula
    return Op(
        lambda a: op.run(a, exponent),
        op.spec,
        (rule(x, lambda g, a: formula(_Functions(), g, a, exponent), 0),),
        may_fault=op.may_fault,
    )


@functools.lru_cache(CACHED)
def astype(dtype: DType, x: Spec) -> Op:
    operands.require_castable("astype", x.dtype, dtype)
    return Op(
        lambda a: data_types.astype(a, dtype),
        spec_of(x.shape, dtype, x.gpu),
        (rule(x, lambda g: g),),
    )


@functools.lru_cache(CACHED)
def bounded(name: str, x: Spec, bound: Spec) -> Op:
    """`clip` on one side, by "maximum" or "minimum". At the bound, `x` gets the whole gradient."""
    op, passes = function(name, x, bound), "greater_equal" if name == "maximum" else "less_equal"
    m = _Functions()
    rules = (
        rule(x, lambda g, a, b: m.where(elementwise_functions.compute(passes, a, b), g, 0), 0, 1),
        rule(
            bound, lambda g, a, b: m.where(elementwise_functions.compute(passes, a, b), 0, g), 0, 1
        ),
    )
    return Op(op.run, op.spec, rules, converters=op.converters)
