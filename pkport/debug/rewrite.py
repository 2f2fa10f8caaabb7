"""Rewrites a function's tree so that Python gives it a kernel's meaning. Lines stay where they are.

The rewritten code calls the methods of `hooks.Hooks` through the name `_pk_`. Operators, subscripts
and calls are rewritten, as well as accumulators and annotations: NumPy's scalars alone would
neither raise on an integer division by zero nor widen as compiled kernels do.
"""

from __future__ import annotations

import ast
import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from pkport.debug.memory import Place
from pkport.debug.scopes import Definition, Role, Scope
from pkport.errors import Position, TranslationError
from pkport.translator.binding import type_hints
from pkport.translator.binding.launch_site import DESTINATION
from pkport.translator.language.expressions import OPERATOR_NAMES
from pkport.translator.parallelism import updates
from pkport.translator.source import local_names

HOOKS = "_pk_"
_OWNER = "_pk_owner_"  # the local that holds `a` during `a.x += y`
_MAY_BE_NONE = ast.Call, ast.Name, ast.IfExp, ast.Attribute, ast.Subscript, ast.BoolOp


def returned_value(position: Position, subject: str) -> TranslationError:
    remedy = "Store it into a View, or add it to the accumulator of a parallel_reduce."
    return TranslationError.at(position, f"{subject} cannot return a value", remedy)


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _total_of(name: str) -> str:
    """The local that holds an accumulator. The user's own has a copy of its value, for pdb."""
    return f"_pk_total_{name}"


def _wide_of(scope: Scope) -> str:
    """The local that `numbers.assigned` keeps its record in."""
    return f"_pk_wide_{scope.depth}"


def _method(owner: str, name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(_load(owner), name, ast.Load()), list(args), [])


def _literals(tree: ast.AST) -> set[ast.AST]:
    """The expressions that are made of nothing but constants and operators."""
    found: set[ast.AST] = set()
    for node in reversed(list(ast.walk(tree))):
        parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
        if isinstance(node, ast.Constant | ast.BinOp | ast.UnaryOp) and found.issuperset(parts):
            found.add(node)
    return found


class Rewriter(ast.NodeTransformer):
    """Rewrites a copy of one function. `constant` gives an expression for any object.

    An inner function has a Rewriter of its own, and another for each launch that it serves.
    """

    def __init__(
        self, definition: Definition, role: Role | None, constant: Callable[[Any], ast.expr]
    ) -> None:
        node = copy.deepcopy(definition.source.node)
        self.source = dataclasses.replace(definition.source, node=node)
        self.outside, self.constant, self.is_launched = definition.outside, constant, bool(role)
        self.scope = Scope(definition, role)
        self.totals = self.scope.visible_totals()
        self.pure = {
            statement: (name, update)
            for name, is_free in self.totals.items()
            if not is_free
            for statement, update in updates.find(
                self.source, name, self.outside.resolve, any_form=False
            ).pure.items()
        }
        self.literals = _literals(node)
        self.called = {each.func for each in ast.walk(node) if isinstance(each, ast.Call)}
        self.augmented: set[ast.BinOp] = set()  # each `x + y` that stands for `x += y`
        self.mentions: dict[tuple[ast.AST, str], bool] = {}
        self.updating = ""  # the local whose new value is being computed
        self.expected: Any = None  # the annotation of the name that is being assigned

    def function(self) -> ast.FunctionDef:
        node, scope = self.source.node, self.scope
        start: list[ast.stmt] = [ast.Nonlocal(sorted(scope.borrowed))] if scope.borrowed else []
        start.append(_set(_wide_of(scope), self._hook("new_set")))
        for parameter in local_names.parameters(node):
            name, parameter.annotation = parameter.arg, None
            if name in scope.totals:
                start.append(_set(_total_of(name), _load(name)))
                value = _method(_total_of(name), "read")
            elif name in scope.declared:
                value = self._hook("parameter", _load(name), self.constant(scope.declared[name]))
            else:
                value = self._converted(name, _load(name))
            start.append(_set(name, value))
        node.returns = None
        node.body = [ast.copy_location(each, node) for each in start] + self._statements(node.body)
        return ast.fix_missing_locations(node)

    def _inner(self, node: ast.FunctionDef) -> tuple[Rewriter, ast.expr]:
        """An inner function's Rewriter, and a decorator that tells launches of its definition."""
        written = {each.arg: each.annotation for each in local_names.parameters(node)}
        declared = {
            name: type_hints.evaluate_or_none(each, self.outside.resolve)
            for name, each in (written | {"return": node.returns}).items()
        }
        found = dataclasses.replace(self.source, node=node)
        definition = Definition(found, self.outside, declared, self.scope)
        mark = self._hook("inner", self.constant(definition))
        return Rewriter(definition, None, self.constant), mark

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        rewriter, mark = self._inner(node)
        result = rewriter.function()
        result.decorator_list.append(mark)
        return result

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        rewriter, mark = self._inner(local_names.as_definition(node))
        (returned,) = rewriter.source.node.body
        assert isinstance(returned, ast.Return) and returned.value
        result = ast.copy_location(ast.Lambda(node.args, rewriter.visit(returned.value)), node)
        return ast.Call(mark, [result], [])

    def _statements(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(nodes, [])
        self.generic_visit(holder)
        return holder.body

    def _hook(self, name: str, *args: ast.expr) -> ast.expr:
        return _method(HOOKS, name, *args)

    def _place(self, name: str, node: ast.expr | ast.stmt, axis: int = 0) -> ast.expr:
        return self.constant(Place(name, axis, self.source.position(node), self.expected))

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt) and node in self.pure:
            name, update = self.pure[node]
            steps = []
            for term in update.terms:
                flags = map(ast.Constant, (term.is_subtracted, update.is_logical))
                value = _method(_total_of(name), "combine", self.visit(term.node), *flags)
                steps.append(_set(name, value))
            result: Any = [ast.If(self.visit(update.guard), steps, [])] if update.guard else steps
        else:
            result = super().visit(node)
        for each in result if isinstance(result, list) else [result]:
            if hasattr(node, "lineno") and not hasattr(each, "lineno"):
                ast.copy_location(each, node)
        return result

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return node
        if not (owner := self.scope.owner(node.id)):
            try:
                where, is_called = self.source.position(node), node in self.called
                return self.constant(self.outside.substitute(node.id, where, is_called=is_called))
            except LookupError:
                return node
        if node.id not in self.totals:
            return node
        if not (self.totals[node.id] or owner.is_scan):
            raise TranslationError.at(
                self.source.position(node),
                f"a parallel reduction cannot read '{node.id}', which holds only a part of it",
                "Use parallel_scan for a running total, a reducer such as pk.MinLoc, "
                "or the Serial space.",
            )
        return _method(_total_of(node.id), "read")

    def _operation(self, op: ast.AST, *operands: ast.expr, hook: str = "operate") -> ast.expr:
        roles = "".join(map(self._role, operands))
        name = ast.Constant(OPERATOR_NAMES[type(op)])
        return self._hook(hook, name, ast.Constant(roles), *[self.visit(x) for x in operands])

    def _role(self, operand: ast.expr) -> str:
        if operand in self.literals:
            return "l"
        return "w" if self.updating and self._mentions(operand, self.updating) else " "

    def _mentions(self, node: ast.AST, name: str) -> bool:
        """Remembered, since each term of a long sum asks about all the terms before it."""
        if (node, name) not in self.mentions:
            found = isinstance(node, ast.Name) and node.id == name
            for child in ast.iter_child_nodes(node):
                found = found or self._mentions(child, name)
            self.mentions[node, name] = found
        return self.mentions[node, name]

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        is_known = type(node.op) in OPERATOR_NAMES
        hook = "augment" if node in self.augmented else "operate"
        return (
            self._operation(node.op, node.left, node.right, hook=hook)
            if is_known
            else self.generic_visit(node)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        return (
            self.generic_visit(node)
            if isinstance(node.op, ast.Not)
            else self._operation(node.op, node.operand)
        )

    def visit_Call(self, node: ast.Call) -> ast.expr:
        first = node.args[0] if node.args else node
        is_named = isinstance(first, ast.Name | ast.Attribute)
        place = self._place(ast.unparse(first) if is_named else "?", node)
        roles = ast.Constant("".join(map(self._role, node.args)))
        self.generic_visit(node)
        node.func = self._hook("callee", node.func, place, roles)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.Attribute:
        place = self._place(ast.unparse(node.value), node)
        self.generic_visit(node)
        if node.attr in ("extent", "rank"):
            node.value = self._hook("view", node.value)
        node.value = self._hook("attributes", node.value, place)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.Subscript:
        root, axis = node.value, 0
        while isinstance(root, ast.Subscript):
            axis += len(root.slice.elts) if isinstance(root.slice, ast.Tuple) else 1
            root = root.value
        place = self._place(ast.unparse(root).replace(DESTINATION, "view"), node, axis)
        updating, self.updating = self.updating, ""
        self.generic_visit(node)
        self.updating = updating
        node.value = self._hook("elements", node.value, place)
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        value = node.value
        if not value or (isinstance(value, ast.Constant) and value.value is None):
            return node
        subject = "the function of a nested launch" if self.scope.enclosing else "a workunit"
        if self.is_launched and not isinstance(value, _MAY_BE_NONE):
            raise returned_value(self.source.position(node), subject)
        node.value = value = self.visit(value)
        if self.is_launched:
            node.value = self._hook("nothing", value, self._place(subject, node))
        elif declared := self.scope.declared.get("return"):
            node.value = self._hook("convert", value, self.constant(declared))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if isinstance(node.target, ast.Name):
            declared = (self.scope.owner(node.target.id) or self.scope).declared
            declared.pop(node.target.id, None)
            self.expected = self._annotation(node.annotation)
            if dtype := type_hints.scalar_type(self.expected):
                declared[node.target.id] = dtype, False
        result = self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else None
        self.expected = None
        return result or ast.Pass()

    def _annotation(self, node: ast.expr) -> Any:
        try:
            return type_hints.evaluate(node, self.outside.resolve)
        except LookupError as error:
            raise type_hints.unknown_type_error(self.source.position(node), error) from None

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        is_cast = isinstance(node.value, ast.Call) and self._is_dtype(node.value.func)
        self.updating = "" if is_cast else getattr(node.targets[0], "id", "")
        may_be_new_list = isinstance(node.value, ast.List | ast.BinOp) and any(
            isinstance(each, ast.List) for each in ast.walk(node.value)
        )
        node.value = self.visit(node.value)
        self.updating = ""
        if may_be_new_list and isinstance(node.targets[0], ast.Name):
            dtype = self.constant(type_hints.list_element_type(self.expected))
            node.value = self._hook("typed", node.value, dtype)
        node.targets = [self.visit(target) for target in node.targets]
        return [node, *(step for each in node.targets for step in self._conversions(each, is_cast))]

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self._converted(node.target.id, self.visit(node.value))
        return node

    def _is_dtype(self, node: ast.expr) -> bool:
        try:
            return type_hints.scalar_type(self.outside.resolve(node)) is not None
        except LookupError:
            return False

    def _converted(self, name: str, value: ast.expr, keeps_type: bool = False) -> ast.expr:
        """`value` as the local `name` takes it."""
        owner = self.scope.owner(name) or self.scope
        if name in self.totals:
            return _method(_total_of(name), "overwrite", value)
        if name in owner.declared:
            return self._hook("convert", value, self.constant(owner.declared[name]))
        # A lambda has no statements, and so no record.
        is_lambda = owner.enclosing and self.source.node.name == "<lambda>"
        wide = self._hook("new_set") if is_lambda else _load(_wide_of(owner))
        return self._hook("assigned", wide, ast.Constant(name), value, ast.Constant(keeps_type))

    def _conversions(self, target: ast.expr, keeps_type: bool) -> list[ast.stmt]:
        """What must follow an assignment to `target`."""
        match target:
            case ast.Tuple(items) | ast.List(items):
                return [step for each in items for step in self._conversions(each, False)]
            case ast.Name(name):
                return [_set(name, self._converted(name, _load(name), keeps_type))]
        return []

    def visit_For(self, node: ast.For) -> ast.stmt:
        conversions = self._conversions(node.target, keeps_type=True)
        place = self._place(ast.unparse(node.iter), node.iter)
        self.generic_visit(node)
        node.iter = self._hook("elements", node.iter, place)
        node.body[:0] = conversions
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if isinstance(node.target, ast.Name):
            old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
            value = ast.copy_location(ast.BinOp(old, node.op, node.value), node)
            self.augmented.add(value)
            return self.visit_Assign(ast.Assign([node.target], value))
        if type(node.op) not in OPERATOR_NAMES:
            return self.generic_visit(node)
        role = ast.Constant(" " + self._role(node.value))
        name = ast.Constant(OPERATOR_NAMES[type(node.op)])
        if isinstance(node.target, ast.Attribute):
            owner, field = self.visit_Attribute(node.target).value, node.target.attr
            before = ast.Attribute(_load(_OWNER), field, ast.Load())
            after = self._hook("augment", name, role, before, self.visit(node.value))
            return [
                _set(_OWNER, owner),
                ast.Assign([ast.Attribute(_load(_OWNER), field, ast.Store())], after),
            ]
        # Python reads the element before it evaluates the right side, and so do these hooks.
        target = self.visit_Subscript(node.target)
        started = self._hook("start_update", target.value, target.slice)
        return ast.Expr(self._hook("finish_update", started, name, self.visit(node.value), role))
