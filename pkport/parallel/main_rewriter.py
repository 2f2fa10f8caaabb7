"""Rewrites a workload's `main`, and the helpers that it calls, to use `MainHooks`.

Beyond names and annotations, it truncates floats that serve as counts, and makes division follow
IEEE 754. Lambdas and decorated inner functions are kernels, and are left for the translator.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import math
import operator
import typing
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from pkport import classifier, dtypes, view_fields
from pkport.debug import numbers, objects
from pkport.debug.library import SUBSTITUTES
from pkport.debug.rewriter import (
    AnnotationRewriter,
    NameRewriter,
    SourceFunction,
    as_load,
    copy_tree,
    hook,
    load,
    unpacked,
    with_code,
)
from pkport.errors import Position
from pkport.ir.depth import deep_trees
from pkport.ir.hierarchy import PerTeam, PerThread
from pkport.parallel.policies import MDRangePolicy, RangePolicy, TeamPolicy
from pkport.parallel.request import DISPATCH
from pkport.translator.binding import bare_names, classes
from pkport.translator.binding.type_hints import list_element_type, scalar_type
from pkport.translator.library.math_functions import MATH_EXTRAS
from pkport.translator.source import loading, local_names
from pkport.translator.source.decorators import options_of

_REWRITTEN = "__pkport_for_main__"
_TAKE_COUNTS = RangePolicy, MDRangePolicy, TeamPolicy, PerTeam, PerThread, range
_MAY_RAISE = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"}


class _MethodRewriter(NameRewriter[SourceFunction]):
    """Writes `self.x` for the bare member `x`."""

    @property
    def receiver(self) -> str:
        return self.function.outermost.__code__.co_varnames[0]

    def implicit_nonlocals(self, updated: frozenset[str]) -> frozenset[str]:
        binders = ast.AnnAssign, ast.comprehension, ast.For
        nodes = local_names.own_nodes(self.node)
        targets = (node.target for node in nodes if isinstance(node, binders))
        bound = local_names.assigned_names(leaf for target in targets for leaf in unpacked(target))
        return updated.intersection(self.function.members).difference(bound)

    def member(self, node: ast.Name) -> ast.expr:
        receiver = ast.copy_location(load(self.receiver), node)
        return ast.copy_location(ast.Attribute(receiver, node.id, node.ctx), node)


class _KernelInMain(_MethodRewriter):
    """Spells out a kernel's bare members, since it is no method, and changes nothing else."""

    def __init__(self, function: SourceFunction, uses: dict[str, Position]) -> None:
        super().__init__(function, [])
        self.uses = uses  # of bare members

    def member(self, node: ast.Name) -> ast.expr:
        self.uses[node.id] = self.source.position(node)
        return super().member(node)

    def math_function(self, node: ast.Name) -> ast.expr:
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return _KernelInMain(self.inner_function(node), self.uses).rewrite_lambda()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        return _KernelInMain(self.inner_function(node), self.uses).rewrite()


class MainRewriter(_MethodRewriter, AnnotationRewriter[SourceFunction]):
    def member(self, node: ast.Name) -> ast.expr:
        member = super().member(node)
        if not isinstance(node.ctx, ast.Load):
            return member
        return self._checked(self.stored(node, member), {node.id: self.source.position(node)})

    def _checked(self, value: ast.expr, uses: dict[str, Position]) -> ast.expr:
        """`value`, after a check that the bare members in `uses` are not ambiguous."""
        if not uses:
            return value
        return hook("require_unambiguous", value, load(self.receiver), self.constant(uses))

    def converted(self, value: ast.expr, annotation: Any) -> ast.expr:
        if not (scalar_type(annotation) or list_element_type(annotation)):
            return value
        return hook("convert", value, self.constant(annotation))

    def stored(self, target: ast.expr, value: ast.expr, annotation: Any = None) -> ast.expr:
        return self.converted(value, self._annotation_of(target) or annotation)

    def _annotation_of(self, target: ast.expr) -> Any:
        """The annotation that governs a target that is not yet rewritten."""
        match target:
            case ast.Name(name) if owner := self.owner(name):
                return owner.declared.get(name)
            case ast.Name(name):
                annotation = self.function.members.get(name)
            case ast.Attribute(ast.Name(base), name) if name in self.function.members:
                owner = self.owner(base)
                is_member = base == self.receiver and owner and not owner.enclosing
                annotation = self.function.members[name] if is_member else None
            case ast.Subscript(container, key) if not isinstance(key, ast.Slice):
                annotation = self._annotation_of(container)
                return typing.get_args(annotation)[0] if list_element_type(annotation) else None
            case _:
                return None
        return annotation if scalar_type(annotation) else None

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if node.attr in MATH_EXTRAS and self.function.resolve_or_none(node.value) is math:
            return self.constant(MATH_EXTRAS[node.attr])
        annotation = self._annotation_of(node) if isinstance(node.ctx, ast.Load) else None
        self.generic_visit(node)
        return self.converted(node, annotation)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee = self.function.resolve_or_none(node.func)
        is_shmem_size = getattr(node.func, "attr", "") == "shmem_size"
        super().visit_Call(node)
        if any(callee is launch for launch in DISPATCH.values()):
            has_label = node.args and isinstance(getattr(node.args[0], "value", None), str)
            policies = slice(1 if has_label else 0, 2)
            node.args[policies] = map(_as_count, node.args[policies])
        elif is_shmem_size or any(callee is function for function in _TAKE_COUNTS):
            node.args = [*map(_as_count, node.args)]
            for keyword in node.keywords:
                keyword.value = _as_count(keyword.value)
        else:
            node.func = ast.copy_location(hook("callee", node.func), node.func)
        return node

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        self.generic_visit(node)
        node.lower, node.upper = (bound and _as_count(bound) for bound in (node.lower, node.upper))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        name = _MAY_RAISE.get(type(node.op))
        return hook("operate", ast.Constant(name), node.left, node.right) if name else node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target, name = node.target, _MAY_RAISE.get(type(node.op))
        if scalar_type(self._annotation_of(target)):
            value = ast.copy_location(ast.BinOp(as_load(target), node.op, node.value), node)
            return self.visit_Assign(ast.Assign([target], value))
        if name and isinstance(target, ast.Name):
            operands = self.visit(as_load(target)), self.visit(node.value)
            updated = hook("operate", ast.Constant(f"i{name}"), *operands)
            return ast.Assign([self.visit(target)], updated)
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        kernel = _KernelInMain(self.inner_function(node), {})
        node = kernel.rewrite_lambda()
        return ast.Call(self._source_decorator(kernel, local_names.as_definition(node)), [node], [])

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        if not node.decorator_list:
            return MainRewriter(self.inner_function(node), self.constants).rewrite()
        kernel = _KernelInMain(self.inner_function(node), {})
        node = kernel.rewrite()
        decorator = self._source_decorator(kernel, copy_tree(node))
        node.decorator_list.append(ast.copy_location(decorator, node))
        return node

    def _source_decorator(self, kernel: _KernelInMain, node: ast.FunctionDef) -> ast.expr:
        """A decorator that gives a kernel its rewritten tree, for the translator to find."""
        source = dataclasses.replace(self.source, node=ast.fix_missing_locations(node))
        decorator = self.constant(functools.partial(loading.attach, source=source))
        return self._checked(decorator, kernel.uses)


def _as_count(node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Starred) else hook("count", node)


class MainHooks:
    """What the rewritten code calls."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.constants: list[Any] = []

    def convert(self, value: Any, annotation: Any) -> Any:
        """A number, or a list of them, as an annotation converts it. Anything else stays."""
        if type(value) is annotation:
            return value
        if typing.get_origin(annotation) is list:
            if not isinstance(value, list):
                return value
            # In place, since a store through the annotated name must reach every other name.
            value[:] = [self.convert(item, typing.get_args(annotation)[0]) for item in value]
            return value
        dtype = scalar_type(annotation)
        if not (dtype and (isinstance(value, classifier.NUMBERS) or view_fields.is_element(value))):
            return value
        converted = numbers.annotated(value, dtype)
        return converted.item() if dtype in dtypes.PYTHON_TYPE else converted

    def count(self, value: Any) -> Any:
        """Truncate a float that serves as a count or a bound."""
        if isinstance(value, list | tuple):
            return [self.count(item) for item in value]
        return int(value) if isinstance(value, float | np.floating) else value

    def operate(self, name: str, left: Any, right: Any) -> Any:
        """Apply an operator as IEEE 754 does, where Python's floats would raise or turn complex."""
        python = getattr(operator, name)
        kinds = {type(left), type(right)}
        if kinds <= {int, float} and (float in kinds or name.endswith("truediv")):
            return python(np.float64(left), right).item()
        return python(left, right)

    def callee(self, function: Any) -> Any:
        if isinstance(function, MethodType) and _is_helper(function.__func__):
            receiver = function.__self__
            return MethodType(rewrite_for_main(function.__func__, type(receiver)), receiver)
        if _is_helper(function):
            return rewrite_for_main(function, None)
        if classes.is_classtype(function) and objects.has_source(function.__init__):
            rewrite = functools.partial(rewrite_for_main, cls=function)
            return functools.partial(objects.construct, function, rewrite)
        is_math = getattr(function, "__self__", None) is math
        return SUBSTITUTES.get(id(function), function) if is_math else function

    def require_unambiguous(self, value: Any, receiver: Any, uses: dict[str, Position]) -> Any:
        """`value`, provided that no member that is named bare differs from a global of its name."""
        for name, position in uses.items():
            outer = bare_names.outer_value(self.function, name)
            bare_names.require_unambiguous(name, outer, getattr(receiver, name), position)
        return value


def _is_helper(function: Any) -> bool:
    options = options_of(function)
    is_marked = options and not options.is_workunit and function.__code__.co_name != "<lambda>"
    return bool(is_marked) and objects.has_source(function)


def rewrite_for_main(function: Any, cls: type | None) -> FunctionType:
    """`function` with a kernel's names and conversions. For a method, `cls` is that of `self`."""
    by_class: dict[type | None, FunctionType] = vars(function).setdefault(_REWRITTEN, {})
    if cls not in by_class:
        members, hooks = classes.members_of(cls) if cls else {}, MainHooks(function)
        source = SourceFunction(function, loading.find(function), function.__annotations__, members)
        with deep_trees():
            code = MainRewriter(source, hooks.constants).compile(function.__code__)
        by_class.setdefault(cls, with_code(function, code, hooks))
    return by_class[cls]
