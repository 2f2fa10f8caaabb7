"""The source rewriter, with which kernel-language code runs as Python.

It copies a function's tree, resolves bare names as the translator does, and converts values as the
annotations say. Lines stay where they are, for tracebacks and pdb.

    def half(self, n: int):         def half(self, n):
        x: float = n * scale            n = _pk_.convert(n, int)
        return sqrt(x)                  x = _pk_.convert(n * self.scale, float)
                                        return math.sqrt(x)

`_pk_` is a closure variable that holds the subclass's hooks. The two are `kernel_rewriter.py`,
for the Debug space, and `parallel/main_rewriter.py`, for a workload's `main`.
"""

from __future__ import annotations

import abc
import ast
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType
from typing import Any, Generic, Self, TypeVar

from pkport.translator.binding import bare_names, type_hints
from pkport.translator.library.math_functions import BARE_NAMES
from pkport.translator.source import loading, local_names

_HOOKS = "_pk_"


@dataclass(frozen=True, eq=False)
class SourceFunction:
    """A function as its author wrote it."""

    outermost: FunctionType  # itself or the function around it, whose globals and closure it sees
    source: loading.FunctionSource
    annotations: Mapping[str, Any]  # of its parameters and "return", perhaps not yet evaluated
    members: Mapping[str, Any]  # the annotations of the members that it may name bare
    enclosing: Any = None  # the rewriter of the function around it

    def resolve(self, node: ast.expr) -> Any:
        """The outer object that a dotted name refers to. Raises LookupError."""
        return type_hints.resolve_for(self.outermost, node)

    def resolve_or_none(self, node: ast.expr) -> Any:
        try:
            return self.resolve(node)
        except LookupError:
            return None

    @functools.cached_property
    def declared(self) -> dict[str, Any]:
        """The values of `annotations`."""
        return {
            name: type_hints.evaluate_or_none(annotation, self.resolve)
            for name, annotation in self.annotations.items()
        }


F = TypeVar("F", bound=SourceFunction)


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def call_method(owner: str, name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(load(owner), name, ast.Load()), list(args), [])


hook = functools.partial(call_method, _HOOKS)


def copy_tree(tree: Any) -> Any:
    """A deep copy, several times as quick as `copy.deepcopy`."""
    if isinstance(tree, list):
        return [*map(copy_tree, tree)]
    if not isinstance(tree, ast.AST):
        return tree
    # Not all of `vars`: IPython's tracebacks give nodes a `parent`, even the shared `ast.Load()`.
    names = (name for name in tree._fields + tree._attributes if hasattr(tree, name))
    return type(tree)(**{name: copy_tree(getattr(tree, name)) for name in names})


def as_load(target: ast.expr) -> ast.expr:
    """An expression that reads what `target` stores to."""
    read: ast.expr = copy_tree(target)
    vars(read)["ctx"] = ast.Load()
    return read


def unpacked(target: ast.expr) -> list[ast.expr]:
    """The single targets in one that may be a tuple or a list."""
    if isinstance(target, ast.Tuple | ast.List):
        return [leaf for item in target.elts for leaf in unpacked(item)]
    return [target]


def with_code(function: Any, code: CodeType, hooks: object) -> FunctionType:
    """A function with rewritten `code`, and the globals, closure and defaults of `function`."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells[_HOOKS] = CellType(hooks)
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


class NameRewriter(ast.NodeTransformer, abc.ABC, Generic[F]):
    """Resolves the names in a copy of one function. An inner function has a rewriter of its own.

    The objects that the new code refers to go in `constants`, an attribute of the hooks.
    """

    def __init__(self, function: F, constants: list[Any]) -> None:
        self.function, self.constants = function, constants
        self.enclosing: Self | None = function.enclosing
        self.node: ast.FunctionDef = copy_tree(function.source.node)
        self.source = dataclasses.replace(function.source, node=self.node)
        code = function.outermost.__code__
        # The code object also knows the names that `import`, `class` and `except` bind.
        bound = () if self.enclosing else code.co_varnames + code.co_cellvars
        self.nonlocals = self.implicit_nonlocals(local_names.only_updated(self.node))
        self.locals = local_names.locals_of(self.node).union(bound) - self.nonlocals
        self.callees: set[ast.expr] = set()

    @abc.abstractmethod
    def implicit_nonlocals(self, updated: frozenset[str]) -> frozenset[str]:
        """Which of the names that are only updated, as in `x += 1`, belong to an outer scope."""

    @abc.abstractmethod
    def member(self, node: ast.Name) -> ast.expr:
        """What replaces a member's bare name."""

    def math_function(self, node: ast.Name) -> ast.expr:
        return self.constant(BARE_NAMES[node.id])

    def owner(self, name: str) -> Self | None:
        """The rewriter of the function that has `name` as a local."""
        return self if name in self.locals else self.enclosing and self.enclosing.owner(name)

    def constant(self, value: Any) -> ast.expr:
        self.constants.append(value)
        table = ast.Attribute(load(_HOOKS), "constants", ast.Load())
        return ast.Subscript(table, ast.Constant(len(self.constants) - 1), ast.Load())

    def inner_function(self, node: ast.FunctionDef | ast.Lambda) -> F:
        """Rewrites the defaults, which this function evaluates, and describes the rest."""
        node.args.defaults = [*map(self.visit, node.args.defaults)]
        node = local_names.as_definition(node) if isinstance(node, ast.Lambda) else node
        annotations = {arg.arg: arg.annotation for arg in local_names.parameters(node)}
        return dataclasses.replace(
            self.function,
            source=dataclasses.replace(self.source, node=node),
            annotations=annotations | {"return": node.returns},
            enclosing=self,
        )

    def rewrite(self) -> ast.FunctionDef:
        self.generic_visit(body := ast.Module(self.node.body, []))
        self.node.body = body.body
        return self.node

    def rewrite_lambda(self) -> ast.Lambda:
        (returned,) = self.node.body
        assert isinstance(returned, ast.Return) and returned.value
        return ast.copy_location(ast.Lambda(self.node.args, self.visit(returned.value)), self.node)

    def compile(self, original: CodeType) -> CodeType:
        """The rewritten code, for `with_code`."""
        extra = () if _HOOKS in original.co_freevars else (_HOOKS,)
        return loading.compile_like(self.rewrite(), original, extra)

    def visit(self, node: ast.AST) -> Any:
        """What replaces `node`, on the line of `node`."""
        result = self.replacement(node)
        for new in result if isinstance(result, list) else [result]:
            if not hasattr(new, "lineno"):
                ast.copy_location(new, node)
        return result

    def replacement(self, node: ast.AST) -> Any:
        return super().visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        self.callees.add(node.func)
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Follows the rules of `bare_names`."""
        if self.owner(node.id):
            return node
        if node.id in self.function.members and node not in self.callees:
            return self.member(node)
        if node.id in BARE_NAMES and isinstance(node.ctx, ast.Load):
            if bare_names.yields_to_math(bare_names.outer_value(self.function.outermost, node.id)):
                return self.math_function(node)
        return node


class AnnotationRewriter(NameRewriter[F]):
    """Also converts arguments, assigned values and results as their annotations say."""

    def __init__(self, function: F, constants: list[Any]) -> None:
        super().__init__(function, constants)
        self.declared = dict(function.declared)  # and the locals' annotations so far

    @abc.abstractmethod
    def converted(self, value: ast.expr, annotation: Any) -> ast.expr:
        """`value` as an annotation converts it, or `value` itself if nothing is converted."""

    @abc.abstractmethod
    def stored(self, target: ast.expr, value: ast.expr, annotation: Any = None) -> ast.expr:
        """`value` as `target` takes it. `annotation` is that of the statement itself."""

    def bind_parameter(self, name: str) -> list[ast.stmt]:
        return self.conversions(ast.Name(name, ast.Store()))

    def annotation_in(self, node: ast.AnnAssign) -> Any:
        return type_hints.evaluate_or_none(node.annotation, self.function.resolve)

    def assigned_value(self, node: ast.Assign) -> Any:
        return self.visit(node.value)

    def rewrite(self) -> ast.FunctionDef:
        prologue = []
        for parameter in local_names.parameters(self.node):
            # Python would evaluate an inner function's annotations, which need not be valid.
            parameter.annotation = None
            prologue += self.bind_parameter(parameter.arg)
        self.node.returns = None
        super().rewrite().body[:0] = prologue
        return self.node

    def conversions(self, target: ast.expr) -> list[ast.stmt]:
        """The statements that convert what has just been assigned to `target`."""
        statements: list[ast.stmt] = []
        for leaf in unpacked(target):
            is_local = isinstance(leaf, ast.Name) and self.owner(leaf.id)
            value = as_load(leaf) if is_local else self.visit(as_load(leaf))
            if (converted := self.stored(leaf, value)) is not value:
                statements.append(ast.Assign([self.visit(copy_tree(leaf))], converted))
        return statements

    def visit_Assign(self, node: ast.Assign, annotation: Any = None) -> list[ast.stmt]:
        value, (first, *others), after = self.assigned_value(node), node.targets, []
        if others or isinstance(first, ast.Tuple | ast.List):
            after = [statement for target in node.targets for statement in self.conversions(target)]
        else:
            value = self.stored(first, value, annotation)
        return [ast.Assign([*map(self.visit, node.targets)], value), *after]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        annotation = self.annotation_in(node)
        if isinstance(node.target, ast.Name):
            (self.owner(node.target.id) or self).declared[node.target.id] = annotation
        if not node.value:
            return [ast.Pass()]
        return self.visit_Assign(ast.Assign([node.target], node.value), annotation)

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value:
            node.value = self.converted(self.visit(node.value), self.declared.get("return"))
        return node
