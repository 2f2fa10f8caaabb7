"""What to tell a user who writes Python that no kernel can run."""

from __future__ import annotations

import ast
from typing import NoReturn

from pkport.translator.builder import IRBuilder

_LOOP = "Write a for loop."
_OUTSIDE = "Do that before the launch."
_ADVICE: dict[type[ast.AST] | tuple[type[ast.AST], ...], tuple[str, str]] = {
    (ast.Dict, ast.DictComp): ("build a dict", "Pass a View, or use a tuple."),
    (ast.Set, ast.SetComp): ("build a set", "Use a tuple."),
    (ast.ListComp, ast.GeneratorExp): ("run a comprehension", _LOOP),
    ast.Starred: ("unpack with * here", "Name each item."),
    ast.MatMult: ("multiply matrices with @", _LOOP),
    ast.ClassDef: ("define a class", _OUTSIDE),
    (ast.Import, ast.ImportFrom): ("import", "Import at the top of the file."),
    (ast.Try, ast.TryStar): ("catch exceptions", "Test with if, or catch around the launch."),
    ast.With: ("use with", _OUTSIDE),
    ast.Match: ("use match", "Write if and elif."),
    ast.Delete: ("use del", "Leave the name alone."),
    ast.Global: ("assign to a variable outside it", "Store into a View, or use parallel_reduce."),
    (ast.Yield, ast.YieldFrom): ("yield", "Store the values into a View."),
}


def refuse(out: IRBuilder, node: ast.AST) -> NoReturn:
    for kinds, (action, remedy) in _ADVICE.items():
        if isinstance(node, kinds):
            out.refuse(f"a workunit cannot {action}", remedy)
    out.refuse(f"a workunit cannot use Python's {type(node).__name__}", _OUTSIDE)
