"""Rewrites a function's tree so that Python gives it a kernel's meaning. Lines stay where they are.

The rewritten code calls the methods of `runner.Hooks` through the name `_pk_`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any

from pkport.dtypes import DType
from pkport.errors import TranslationError
from pkport.parallel.debug.memory import Place
from pkport.translator import hints
from pkport.translator.expressions import OPERATOR_NAMES
from pkport.translator.source import FunctionSource
from pkport.translator.updates import Resolver, Updates

HOOKS = "_pk_"
_WIDE = "_pk_wide_"  # the local that `numbers.assigned` keeps its record in


def _literals(tree: ast.AST) -> set[ast.AST]:
    """The expressions that are made of nothing but constants and operators."""
    found: set[ast.AST] = set()
    for node in reversed(list(ast.walk(tree))):
        parts = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
        if isinstance(node, ast.Constant | ast.BinOp | ast.UnaryOp) and found.issuperset(parts):
            found.add(node)
    return found


class Rewriter(ast.NodeTransformer):
    """Changes the tree in place. `constant` gives an expression that evaluates to any object."""

    def __init__(
        self,
        source: FunctionSource,
        resolve: Resolver,
        is_bare: Callable[[str], bool],
        constant: Callable[[Any], ast.expr],
        declared: Mapping[str, Any],
        accumulator: tuple[str, Updates, bool]
        | None,  # its name, its updates, and if it may be read
    ) -> None:
        self.source = source
        self.resolve = resolve
        self.is_bare = is_bare
        self.constant = constant
        self.declared = {
            name: (dtype, each is int)
            for name, each in declared.items()
            if (dtype := hints.scalar_type(each))
        }
        self.total, self.updates, self.may_read = accumulator or ("", Updates(), True)
        self.literals = _literals(source.node)
        self.updating = ""  # the local whose new value is being computed

    def function(self) -> ast.FunctionDef:
        node = self.source.node
        start: list[ast.stmt] = [ast.Assign([ast.Name(_WIDE, ast.Store())], self._hook("new_set"))]
        for parameter in node.args.posonlyargs + node.args.args + node.args.kwonlyargs:
            name = parameter.arg
            if name == self.total:
                continue
            value = ast.Name(name, ast.Load())
            if name in self.declared:
                converted = self._hook("parameter", value, self.constant(self.declared[name]))
            else:
                converted = self._converted(name, value)
            start.append(ast.Assign([ast.Name(name, ast.Store())], converted))
        node.body = [ast.copy_location(each, node) for each in start] + self._statements(node.body)
        return ast.fix_missing_locations(node)

    def _statements(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(nodes, [])
        self.generic_visit(holder)
        return holder.body

    def _hook(self, name: str, *args: ast.expr) -> ast.expr:
        return ast.Call(
            ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), list(args), []
        )

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt) and (update := self.updates.pure.get(node)):
            terms = [
                self._hook(
                    "combine",
                    self.visit(term.node),
                    ast.Constant(term.is_subtracted),
                    ast.Constant(update.is_logical),
                )
                for term in update.terms
            ]
            steps: list[ast.stmt] = [
                ast.Assign([ast.Name(self.total, ast.Store())], term) for term in terms
            ]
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
        if node.id == self.total and not self.may_read:
            raise TranslationError.at(
                self.source.position(node),
                f"a parallel reduction cannot read '{node.id}', which holds only a part of it",
                "Use parallel_scan for a running total, or the Serial space.",
            )
        return self._hook("bare", ast.Constant(node.id)) if self.is_bare(node.id) else node

    def _operation(self, op: ast.AST, *operands: ast.expr) -> ast.expr:
        roles = "".join(map(self._role, operands))
        name = ast.Constant(OPERATOR_NAMES[type(op)])
        return self._hook("operate", name, ast.Constant(roles), *[self.visit(x) for x in operands])

    def _role(self, operand: ast.expr) -> str:
        if operand in self.literals:
            return "l"
        names = (each.id for each in ast.walk(operand) if isinstance(each, ast.Name))
        return "w" if self.updating and self.updating in names else " "

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        is_known = type(node.op) in OPERATOR_NAMES
        return (
            self._operation(node.op, node.left, node.right)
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
        place = Place(
            ast.unparse(first) if isinstance(first, ast.Name | ast.Attribute) else "?",
            0,
            self.source.position(node),
        )
        roles = ast.Constant("".join(map(self._role, node.args)))
        self.generic_visit(node)
        node.func = self._hook("callee", node.func, self.constant(place), roles)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr in ("extent", "rank"):
            node.value = self._hook("view", node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.Subscript:
        root, axis = node.value, 0
        while isinstance(root, ast.Subscript):
            axis += len(root.slice.elts) if isinstance(root.slice, ast.Tuple) else 1
            root = root.value
        place = Place(ast.unparse(root), axis, self.source.position(node))
        updating, self.updating = self.updating, ""
        self.generic_visit(node)
        self.updating = updating
        node.value = self._hook("elements", node.value, self.constant(place))
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.generic_visit(node)
        if node.value and "return" in self.declared:
            node.value = self._hook("convert", node.value, self.constant(self.declared["return"]))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if isinstance(node.target, ast.Name):
            self.declared.pop(node.target.id, None)
            if dtype := self._annotation(node.annotation):
                self.declared[node.target.id] = dtype, False
        return (
            self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()
        )

    def _annotation(self, node: ast.expr) -> DType | None:
        try:
            return hints.scalar_type(hints.evaluate(node, self.resolve))
        except LookupError as error:
            raise hints.unknown(self.source.position(node), error) from None

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        is_cast = isinstance(node.value, ast.Call) and self._is_dtype(node.value.func)
        self.updating = "" if is_cast else getattr(node.targets[0], "id", "")
        node.value = self.visit(node.value)
        self.updating = ""
        node.targets = [self.visit(target) for target in node.targets]
        return [node, *(step for each in node.targets for step in self._conversions(each, is_cast))]

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self._converted(node.target.id, self.visit(node.value))
        return node

    def _is_dtype(self, node: ast.expr) -> bool:
        try:
            return hints.scalar_type(self.resolve(node)) is not None
        except LookupError:
            return False

    def _converted(self, name: str, value: ast.expr, keeps_type: bool = False) -> ast.expr:
        """`value` as the local `name` takes it."""
        if name == self.total:
            return self._hook("overwrite", value)
        if name in self.declared:
            return self._hook("convert", value, self.constant(self.declared[name]))
        wide = ast.Name(_WIDE, ast.Load())
        return self._hook("assigned", wide, ast.Constant(name), value, ast.Constant(keeps_type))

    def _conversions(self, target: ast.expr, keeps_type: bool) -> list[ast.stmt]:
        """What must follow an assignment to `target`."""
        match target:
            case ast.Tuple(items) | ast.List(items):
                return [step for each in items for step in self._conversions(each, False)]
            case ast.Name(name):
                value = self._converted(name, ast.Name(name, ast.Load()), keeps_type)
                return [ast.Assign([ast.Name(name, ast.Store())], value)]
        return []

    def visit_For(self, node: ast.For) -> ast.stmt:
        conversions = self._conversions(node.target, keeps_type=True)
        place = Place(ast.unparse(node.iter), 0, self.source.position(node.iter))
        self.generic_visit(node)
        node.iter = self._hook("elements", node.iter, self.constant(place))
        node.body[:0] = conversions
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if isinstance(node.target, ast.Name):
            old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
            value = ast.copy_location(ast.BinOp(old, node.op, node.value), node)
            return self.visit_Assign(ast.Assign([node.target], value))
        if not isinstance(node.target, ast.Subscript) or type(node.op) not in OPERATOR_NAMES:
            return self.generic_visit(node)
        # Python reads the element before it evaluates the right side, and so do these hooks.
        role = ast.Constant(" " + self._role(node.value))
        target = self.visit_Subscript(node.target)
        started = self._hook("start_update", target.value, target.slice)
        name = ast.Constant(OPERATOR_NAMES[type(node.op)])
        return ast.Expr(self._hook("finish_update", started, name, self.visit(node.value), role))
