"""Finds a function's syntax tree, and makes sure that it is the code that Python loaded."""

from __future__ import annotations
import __future__

import ast
import bisect
import copy
import dis
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from pkport.errors import Position, TranslationError
from pkport.ir.depth import deep_trees
from pkport.translator import limits
from pkport.translator.source import (
    deferred_annotations,
    factory_scope,
    interactive,
    ipython,
    local_names,
)

_SNAPSHOT = "__pkport_source__"
_ATTACHED = "__pkport_tree__"
_DISPLACED = "__pkport_displaced__"  # its source was not in its `expected_lines`
_INCIDENTAL = "PUSH_NULL", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME", "COPY_FREE_VARS"

# The latest lines of each file in which a function was decorated, newest first.
_snapshots: dict[str, list[list[str]]] = {}


@dataclass(frozen=True)
class FunctionSource:
    node: ast.FunctionDef
    file: str
    lines: list[str]

    def position(
        self, node: ast.stmt | ast.expr | ast.arg, caller: Position | None = None
    ) -> Position:
        text = self.lines[node.lineno - 1].rstrip("\r\n")
        stop = node.end_col_offset if node.end_lineno == node.lineno else None
        stop = stop or len(text.encode())
        return Position(self.file, node.lineno, self.node.name, text, node.col_offset, stop, caller)

    def with_result_in(self, target: ast.expr | None) -> FunctionSource:
        """A lambda's source, changed to assign its value to `target`, or to drop it."""
        node, (returned,) = copy.copy(self.node), self.node.body
        assert isinstance(returned, ast.Return) and returned.value
        statement = ast.Assign([target], returned.value) if target else ast.Expr(returned.value)
        node.body = [ast.fix_missing_locations(ast.copy_location(statement, returned))]
        return FunctionSource(node, self.file, self.lines)


def remember(function: FunctionType) -> None:
    """Keep the source and the annotations as they are now. Either may change before a launch."""
    deferred_annotations.evaluate(function)
    code, file = function.__code__, function.__code__.co_filename
    linecache.checkcache(file)
    # These are not filed under the file's name, which other inputs share.
    if not (lines := ipython.running(code) or interactive.lines_of(function)):
        lines = linecache.getlines(file, function.__globals__)
        older = [snapshot for snapshot in _snapshots.get(file, []) if snapshot is not lines]
        _snapshots[file] = [lines, *older[:7]]
    setattr(function, _SNAPSHOT, lines)
    if "<locals>" in code.co_qualname and _postpones_annotations(function):
        with deep_trees():
            definitions = _definitions("".join(lines), False)
            nodes = definitions.get((code.co_name, code.co_firstlineno), [])
            factory_scope.keep_for_function(function, nodes)


def _postpones_annotations(function: FunctionType) -> bool:
    """Whether an annotation may name a variable for which Python has made no closure cell."""
    has_flag = function.__code__.co_flags & __future__.annotations.compiler_flag
    has_text = any(isinstance(hint, str) for hint in function.__annotations__.values())
    return bool(has_flag) or has_text or sys.version_info >= (3, 14)


def is_generated(function: FunctionType) -> bool:
    """Whether it was compiled from text that is gone, as the methods of a dataclass are."""
    code = function.__code__
    return code.co_filename == "<string>" and code.co_qualname.startswith("__create_fn__.")


def attach(function: FunctionType, source: FunctionSource) -> FunctionType:
    """Give `find` the source of a function that was compiled from a tree, and not from a file."""
    setattr(function, _ATTACHED, source)
    return function


@deep_trees()
def find(function: FunctionType) -> FunctionSource:
    code = function.__code__
    name = _title(code)
    if attached := getattr(function, _ATTACHED, None):
        assert isinstance(attached, FunctionSource)
        return attached
    candidates = _candidates(function)
    for lines in filter(None, candidates):
        if source := _definition(code, lines):
            return source
        setattr(function, _DISPLACED, True)
    if source := _under_magic(code):
        setattr(function, _DISPLACED, True)
        return source
    # A reloader, such as IPython's, gives a function new code that it compiles out of context.
    for file in dict.fromkeys((code.co_filename, function.__globals__.get("__file__") or "")):
        linecache.checkcache(file)
        candidates.append(lines := linecache.getlines(file, function.__globals__))
        if source := _moved_definition(code, file, lines):
            setattr(function, _DISPLACED, True)
            return source
    # Python 3.13 files the text of `python -c` under the name that `exec` gives all its code.
    if any(candidates[:-1]) and code.co_filename != "<string>":
        raise TranslationError(
            f"the source of {name} is no longer the code that Python loaded. "
            "Reload its module, or restart Python."
        )
    raise TranslationError(
        f"the source of {name} cannot be found, and pkport translates source. "
        "Define it in a file, in IPython, in a notebook, or at the prompt of Python 3.13 or later."
    )


def _candidates(function: FunctionType) -> list[list[str]]:
    """The texts that may hold the function's source, the likeliest first."""
    file = function.__code__.co_filename
    decorated = getattr(function, _SNAPSHOT, []), *_snapshots.get(file, [])
    # No decorator has seen a lambda.
    current = linecache.getlines(file, function.__globals__)
    return [*decorated, current, interactive.lines_of(function)]


def expected_lines(function: FunctionType) -> list[str] | None:
    """The text in which `find` looks first, unparsed. None if it has found the source elsewhere."""
    if hasattr(function, _ATTACHED) or hasattr(function, _DISPLACED):
        return None
    return next(filter(None, _candidates(function)), [])


def find_own(function: FunctionType) -> FunctionSource:
    """`find`, for pkport's own library. The lines kept at its import need no check."""
    code, lines = function.__code__, getattr(function, _SNAPSHOT, [])
    nodes = _definitions("".join(lines), False).get((code.co_name, code.co_firstlineno))
    return FunctionSource(nodes[0], code.co_filename, lines) if nodes else find(function)


def _under_magic(code: CodeType) -> FunctionSource | None:
    running = ipython.running(code)
    versions = {
        ast.dump(source.node): source
        for lines in ([running] if running else ipython.earlier(code))
        if (source := _definition(code, lines))
    }
    # Annotations leave no trace in bytecode.
    if len(versions) > 1:
        raise TranslationError(
            f"cells that ran under a magic such as %%time hold {len(versions)} versions of "
            f"{_title(code)}, and pkport cannot tell which this is. Run its cell without the magic."
        )
    return next(iter(versions.values()), None)


def _title(code: CodeType) -> str:
    return f"'{code.co_qualname}' ({code.co_filename}, line {code.co_firstlineno})"


@functools.lru_cache(maxsize=16)
def _definitions(text: str, of_lambdas: bool) -> dict[tuple[str, int], list[ast.FunctionDef]]:
    """The functions in `text`, by their names and first lines."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    definitions: dict[tuple[str, int], list[ast.FunctionDef]] = {}
    nodes = local_names.walk([module], lambda node: isinstance(node, ast.expr) and not of_lambdas)
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            definitions[node.name, first.lineno] = [node]
        elif isinstance(node, ast.Lambda):
            on_line = definitions.setdefault(("<lambda>", node.lineno), [])
            on_line.append(local_names.as_definition(node))
    return definitions


def _definition(code: CodeType, lines: list[str]) -> FunctionSource | None:
    definitions = _definitions("".join(lines), code.co_name == "<lambda>")
    nodes = definitions.get((code.co_name, code.co_firstlineno), [])
    sources = (FunctionSource(node, code.co_filename, lines) for node in nodes)
    return next((source for source in sources if _compiles_to(source, code)), None)


def _moved_definition(code: CodeType, file: str, lines: list[str]) -> FunctionSource | None:
    """The definition of this name that compiles to `code` at any line, if there is just one."""
    definitions = _definitions("".join(lines), code.co_name == "<lambda>").items()
    nodes = [node for (name, _), group in definitions if name == code.co_name for node in group]
    # Local annotations leave no trace in bytecode, so they might have been edited unnoticed.
    children = (child for node in nodes for child in ast.walk(node))
    if code.co_firstlineno != 1 and any(isinstance(child, ast.AnnAssign) for child in children):
        return None
    sources = (FunctionSource(node, file, lines) for node in nodes)
    matches = [source for source in sources if _compiles_to(source, code, anywhere=True)]
    return matches[0] if len(matches) == 1 else None


def _compiles_to(source: FunctionSource, code: CodeType, *, anywhere: bool = False) -> bool:
    limits.check_syntax(node := source.node, source.position)
    try:
        compiled = compile_like(node, code)
    except SyntaxError:
        return False
    ignored: set[int | None] = set()
    if any(name.startswith("@py") for name in code.co_names + code.co_varnames):
        # pytest has rewritten the assert statements.
        for child in ast.walk(node):
            if isinstance(child, ast.Assert):
                ignored.update(range(child.lineno, (child.end_lineno or child.lineno) + 1))
    summary = _unplaced_instructions if anywhere else lambda code: _fingerprint(code, ignored)
    if summary(compiled) == (loaded := summary(code)):
        return True
    # Python compiles `name.f(...)` with many keywords in another way if the file imports `name`.
    return summary(compile_like(node, code, imports=_imports(source.lines))) == loaded


def _imports(lines: list[str]) -> list[ast.stmt]:
    """The import statements at the level of the module."""
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse("".join(lines))
    scopes = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr
    return [
        node
        for node in local_names.walk([module], lambda node: isinstance(node, scopes))
        if isinstance(node, ast.Import | ast.ImportFrom)
        and getattr(node, "module", "") != "__future__"
    ]


def _operation(step: dis.Instruction) -> str:
    """An instruction's name, without the optimisations that depend on the code around it."""
    name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR")
    return name.replace("_BORROW", "").removesuffix("_CHECK")


def _unplaced_instructions(code: CodeType) -> list[Any]:
    """The instructions and their jumps, without their places in the source."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]

    def describe(step: dis.Instruction) -> Any:
        if isinstance(step.argval, CodeType):
            return _unplaced_instructions(step.argval)
        is_jump = step.opcode in dis.hasjrel
        argument = bisect.bisect_left(offsets, step.argval) if is_jump else repr(step.argval)
        return _operation(step), argument

    return [*map(describe, steps), code.co_varnames]


def compile_like(
    node: ast.FunctionDef,
    code: CodeType,
    extra: tuple[str, ...] = (),
    imports: Sequence[ast.stmt] = (),
) -> CodeType:
    """Compile a definition with the free variables and the enclosing class that `code` had."""
    outer = ast.parse(f"def outer({', '.join(code.co_freevars + extra)}): pass")
    holder = ast.parse(f"class {local_names.enclosing_class(code) or '_'}: pass").body[0]
    assert isinstance(outer.body[0], ast.FunctionDef) and isinstance(holder, ast.ClassDef)
    holder.body = [node]
    # Without this, a method's body would see its own class as a free variable.
    shadowed = [] if holder.name in code.co_freevars else [ast.Global([holder.name])]
    outer.body[0].body = [*shadowed, holder]
    outer.body += imports
    flags = code.co_flags & __future__.annotations.compiler_flag
    with deep_trees(), warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.fix_missing_locations(outer)
            module = compile(tree, code.co_filename, "exec", flags, True)
        except RecursionError:
            raise TranslationError(
                f"{_title(code)} is nested too deeply to translate. Split its longest expression."
            ) from None
    generic = ["type parameters"] * bool(getattr(node, "type_params", ()))
    for _ in "outer", "class", *generic, "function":
        module = [constant for constant in module.co_consts if isinstance(constant, CodeType)][-1]
    assert isinstance(module, CodeType)
    return module


def _fingerprint(code: CodeType, ignored: set[int | None]) -> tuple[Any, ...]:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return parameters, *_instructions(code, ignored)


def _instructions(code: CodeType, ignored: set[int | None]) -> Iterator[tuple[Any, ...]]:
    """What the bytecode does and where, without what depends on the surrounding module."""
    for step in dis.get_instructions(code):
        where = step.positions
        name = _operation(step)
        if where is None or where.lineno is None or where.lineno in ignored:
            continue
        # The body of a class holds its qualified name.
        if name in _INCIDENTAL or (not code.co_flags & inspect.CO_NEWLOCALS and "CONST" in name):
            continue
        if name.startswith("RETURN") and code.co_name == "<lambda>":
            if name == "RETURN_CONST":  # a lambda's return has no position of its own
                yield (repr(step.argval),)
        elif "_FAST" in name:
            # Python 3.13 pairs these up, if the locals' numbers are small enough.
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            for verb, local in zip(name.split("_FAST_"), names, strict=False):
                yield verb.removesuffix("_FAST"), local, where.lineno
        elif isinstance(step.argval, CodeType):
            yield _fingerprint(step.argval, ignored)
        elif step.opcode in dis.hasjrel:
            # Rewritten asserts move jumps about.
            yield from () if ignored else [(name, where.lineno)]
        elif not (ignored and (name.startswith("RETURN") or step.argval is None)):
            value = step.argval
            value = sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
            yield name, value, where.lineno, where.col_offset
