"""Rewrites a `main` so that Python gives it a kernel's names and conversions. Lines stay put.

The rewritten code calls the methods of `host_code.Hooks`. Lambdas and decorated inner functions
are left for the translator, with only their bare members spelled out.
"""

from __future__ import annotations

import ast
import copy
import dataclasses
import functools
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from pkport.errors import Position
from pkport.ir.hierarchy import PerTeam, PerThread
from pkport.parallel.dispatch import parallel_for, parallel_reduce, parallel_scan
from pkport.parallel.policies import MDRangePolicy, RangePolicy, TeamPolicy
from pkport.translator.binding import type_hints
from pkport.translator.library.math_functions import BARE_NAMES, MATH_EXTRAS
from pkport.translator.source import local_names
from pkport.translator.source.decorators import options_of
from pkport.translator.source.loading import FunctionSource

HOOKS = "_pk_host_"
_MISSING = object()
_LAUNCHES = parallel_for, parallel_reduce, parallel_scan
_TAKE_COUNTS = RangePolicy, MDRangePolicy, TeamPolicy, PerTeam, PerThread, range
_MAY_RAISE = {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"}


def outer_value(function: FunctionType, name: str) -> Any:
    """The closure variable, global or builtin, or else an object that is none of them."""
    try:
        return type_hints.resolve_for(function, ast.Name(name))
    except LookupError:
        return _MISSING


def _hook(name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(args), [])


def _as_load(target: Any) -> Any:
    read = copy.deepcopy(target)
    read.ctx = ast.Load()
    return read


def _leaves(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        return [leaf for each in target.elts for leaf in _leaves(each)]
    return [target]


@dataclass
class _Scope:
    names: frozenset[str]
    is_kernel: bool
    declared: dict[str, Any] = field(default_factory=dict)  # the annotations so far


class HostRewriter(ast.NodeTransformer):
    """Changes a tree in place. The objects that the new code refers to go in `constants`."""

    def __init__(
        self,
        function: FunctionType,
        source: FunctionSource,
        members: Mapping[str, Any],
        constants: list[Any],
    ) -> None:
        self.function, self.source = function, source
        self.members, self.constants = members, constants
        self.resolve = functools.partial(type_hints.resolve_for, function)
        self.receiver = local_names.parameters(source.node)[0].arg if members else ""
        self.scopes: list[_Scope] = []
        self.uses: dict[str, Position] = {}  # of bare members, in the kernel being visited

    def rewrite(self, node: ast.FunctionDef) -> ast.FunctionDef:
        self._body(node, is_kernel=False)
        node.decorator_list = []
        return ast.fix_missing_locations(node)

    def _body(self, node: ast.FunctionDef, *, is_kernel: bool) -> None:
        scope = _Scope(local_names.locals_of(node) - self._updated_members(node), is_kernel)
        self.scopes.append(scope)
        start: list[ast.stmt] = []
        if not is_kernel:
            # The function's own parameters may be annotated with names that only it remembers.
            written = self.function.__annotations__ if len(self.scopes) == 1 else {}
            scope.declared["return"] = self._annotation(written.get("return", node.returns))
            for each in local_names.parameters(node):
                scope.declared[each.arg] = self._annotation(written.get(each.arg, each.annotation))
                start += self._conversions(ast.Name(each.arg, ast.Store()), node)
        holder = ast.Module(node.body, [])
        self.generic_visit(holder)
        node.body = start + holder.body
        self.scopes.pop()

    def _updated_members(self, node: ast.FunctionDef) -> frozenset[str]:
        """`total += 1` would make a local of a member, and one that could never have a value."""
        nodes = list(local_names.own_nodes(node))
        binders = ast.AnnAssign, ast.comprehension, ast.For
        targets = (each.target for each in nodes if isinstance(each, binders))
        own = set(local_names.assigned_names(leaf for each in targets for leaf in _leaves(each)))
        return (local_names.only_updated(node) & set(self.members)) - own

    @property
    def _in_kernel(self) -> bool:
        return self.scopes[-1].is_kernel

    def _scope_of(self, name: str) -> _Scope | None:
        return next((scope for scope in reversed(self.scopes) if name in scope.names), None)

    def _constant(self, value: Any) -> ast.expr:
        self.constants.append(value)
        table = ast.Attribute(ast.Name(HOOKS, ast.Load()), "constants", ast.Load())
        return ast.Subscript(table, ast.Constant(len(self.constants) - 1), ast.Load())

    def _annotation(self, written: Any) -> Any:
        """Its value, if it is one that converts."""
        found = type_hints.evaluate_or_none(written, self.resolve)
        return (
            found if type_hints.scalar_type(found) or type_hints.list_element_type(found) else None
        )

    def _declared(self, target: ast.expr) -> Any:
        """The annotation that governs a target, before the target is rewritten."""
        match target:
            case ast.Name(name) if scope := self._scope_of(name):
                return scope.declared.get(name)
            case ast.Name(name):
                found = self.members.get(name)
            case ast.Attribute(ast.Name(self.receiver), name):
                is_own = self._scope_of(self.receiver) is self.scopes[0]
                found = self.members.get(name) if is_own else None
            case ast.Subscript(base, key) if not isinstance(key, ast.Slice):
                return (*typing.get_args(self._declared(base)), None)[0]
            case _:
                return None
        return found if type_hints.scalar_type(found) else None

    def _converted(self, value: ast.expr, annotation: Any) -> ast.expr:
        if annotation is None or self._in_kernel:
            return value
        return ast.copy_location(_hook("convert", value, self._constant(annotation)), value)

    def _conversions(self, target: ast.expr, place: ast.stmt) -> list[ast.stmt]:
        """What must follow an assignment to `target`."""
        steps: list[ast.stmt] = []
        for leaf in _leaves(target):
            if (annotation := self._declared(leaf)) is not None:
                value = self._converted(self.visit(_as_load(leaf)), annotation)
                step = ast.Assign([self.visit(copy.deepcopy(leaf))], value)
                steps.append(ast.copy_location(step, place))
        return steps

    def _unrivalled(self, value: ast.expr, uses: dict[str, Position]) -> ast.expr:
        if not uses:
            return value
        return _hook("unrivalled", value, ast.Name(self.receiver, ast.Load()), self._constant(uses))

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        if isinstance(result, ast.AST) and not hasattr(result, "lineno"):
            ast.copy_location(result, node)
        return result

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if self._scope_of(node.id) or node.id not in self.members:
            return self._math(node)
        owner = ast.copy_location(ast.Name(self.receiver, ast.Load()), node)
        member = ast.copy_location(ast.Attribute(owner, node.id, node.ctx), node)
        use = {node.id: self.source.position(node)}
        if self._in_kernel:
            self.uses |= use
        elif isinstance(node.ctx, ast.Load):
            return self._unrivalled(self._converted(member, self._declared(node)), use)
        return member

    def _math(self, node: ast.Name) -> ast.expr:
        if self._in_kernel or node.id not in BARE_NAMES or self._scope_of(node.id):
            return node
        found = outer_value(self.function, node.id)
        options = options_of(found)
        is_bare = found is _MISSING or (options and options.is_workunit)
        return ast.copy_location(self._constant(BARE_NAMES[node.id]), node) if is_bare else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if node.attr in MATH_EXTRAS and not self._in_kernel and self._known(node.value) is math:
            return self._constant(MATH_EXTRAS[node.attr])
        annotation = self._declared(node) if isinstance(node.ctx, ast.Load) else None
        self.generic_visit(node)
        return self._converted(node, annotation)

    def _known(self, node: ast.expr) -> Any:
        try:
            return self.resolve(node)
        except LookupError:
            return None

    def visit_Call(self, node: ast.Call) -> ast.expr:
        known = self._known(node.func)
        # A member is never what a bare name calls.
        called = self._math(node.func) if isinstance(node.func, ast.Name) else self.visit(node.func)
        node.func = ast.Constant(None)
        self.generic_visit(node)
        node.func = called
        if self._in_kernel:
            return node
        if any(known is each for each in _LAUNCHES):
            has_label = node.args and isinstance(getattr(node.args[0], "value", None), str)
            chosen = slice(1 if has_label else 0, 2)
            node.args[chosen] = map(self._count, node.args[chosen])
        elif any(known is each for each in _TAKE_COUNTS) or getattr(called, "attr", "") == (
            "shmem_size"
        ):
            node.args = list(map(self._count, node.args))
            for keyword in node.keywords:
                keyword.value = self._count(keyword.value)
        else:
            node.func = ast.copy_location(_hook("callee", called), called)
        return node

    def _count(self, node: ast.expr) -> ast.expr:
        return node if isinstance(node, ast.Starred) else _hook("count", node)

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        self.generic_visit(node)
        if not self._in_kernel:
            node.lower, node.upper = (x and self._count(x) for x in (node.lower, node.upper))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        name = _MAY_RAISE.get(type(node.op))
        if self._in_kernel or not name:
            return node
        return _hook("operate", ast.Constant(name), node.left, node.right)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value:
            declared = self.scopes[-1].declared.get("return")
            node.value = self._converted(self.visit(node.value), declared)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        first, *others = node.targets
        if self._in_kernel:
            return self.generic_visit(node)
        if others or isinstance(first, ast.Tuple | ast.List):
            after = [step for each in node.targets for step in self._conversions(each, node)]
            return [self.generic_visit(node), *after]
        node.value = self._converted(self.visit(node.value), self._declared(first))
        node.targets = [self.visit(first)]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        value = node.value and self.visit(node.value)
        if self._in_kernel:
            node.value = value
            return node
        annotation = self._annotation(node.annotation)
        if isinstance(node.target, ast.Name):
            self.scopes[-1].declared[node.target.id] = annotation
        if not value:
            return ast.Pass()
        value = self._converted(value, self._declared(node.target) or annotation)
        return ast.Assign([self.visit(node.target)], value)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target, name = node.target, _MAY_RAISE.get(type(node.op))
        if self._in_kernel:
            return self.generic_visit(node)
        if type_hints.scalar_type(self._declared(target)):
            value = ast.copy_location(ast.BinOp(_as_load(target), node.op, node.value), node)
            return self.visit_Assign(ast.Assign([target], value))
        if name and isinstance(target, ast.Name):
            operands = self.visit(_as_load(target)), self.visit(node.value)
            updated = _hook("operate", ast.Constant(f"i{name}"), *operands)
            return ast.Assign([self.visit(target)], updated)
        return self.generic_visit(node)

    def _attacher(self, node: ast.FunctionDef) -> ast.expr:
        """An expression that gives the function made from `node` its rewritten source."""
        tree = ast.fix_missing_locations(copy.deepcopy(node))
        found = self._constant(dataclasses.replace(self.source, node=tree))
        attach = ast.Attribute(ast.Name(HOOKS, ast.Load()), "attach", ast.Load())
        uses, self.uses = self.uses, {}
        return self._unrivalled(
            ast.Call(self._constant(functools.partial), [attach, found], []), uses
        )

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        node.args.defaults = list(map(self.visit, node.args.defaults))
        self.scopes.append(
            _Scope(local_names.locals_of(local_names.as_definition(node)), is_kernel=True)
        )
        node.body = self.visit(node.body)
        self.scopes.pop()
        if self._in_kernel:
            return node
        return ast.Call(self._attacher(local_names.as_definition(node)), [node], [])

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        node.args.defaults = list(map(self.visit, node.args.defaults))
        self._body(node, is_kernel=self._in_kernel or bool(node.decorator_list))
        if node.decorator_list and not self._in_kernel:
            node.decorator_list.append(ast.copy_location(self._attacher(node), node))
        return node
