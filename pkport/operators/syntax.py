"""The grammar of expressions and of their inputs. Nothing here gives the text a meaning."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import lark

from pkport.errors import ExpressionError

LONGEST_TEXT = 10_000  # characters
DEEPEST_NESTING = 100
_CONTEXT = 44  # characters that an error shows on either side of a place

# Operators bind as Python's do.
_GRAMMAR = r"""
program: statement (";" statement)* ";"?
statement: target ASSIGNMENT expression ranges
target: NAME "[" (NAME ("," NAME)*)? "]"
ranges: ("where" range ("," range)*)?
range: NAME "in" sum

input: NAME "=" NAME "[" (extent ("," extent)*)? "]"
extent: NUMBER | NAME (":" NUMBER)?

?expression: conjunction | expression OR conjunction -> binary
?conjunction: negation | conjunction AND negation -> binary
?negation: comparison | NOT negation -> unary
?comparison: union (COMPARISON union)*
?union: difference | union BAR difference -> binary
?difference: intersection | difference CARET intersection -> binary
?intersection: shift | intersection AMPERSAND shift -> binary
?shift: sum | shift SHIFT sum -> binary
?sum: product | sum SIGN product -> binary
?product: factor | product TIMES factor -> binary
?factor: power | (SIGN | TILDE) factor -> unary
?power: primary | primary POWER factor -> binary
?primary: NUMBER -> number
    | NAME -> name
    | STRING -> string
    | NAME "[" _expressions? "]" -> read
    | NAME "(" _expressions? ")" -> call
    | primary "." NAME "(" _arguments? ")" -> method
    | primary "." NAME -> attribute
    | "(" expression ")" -> group
    | "[" _expressions? "]" -> list
_expressions: expression ("," expression)* ","?
_arguments: _argument ("," _argument)* ","?
_argument: expression | keyword
keyword: NAME "=" expression

ASSIGNMENT: "=" | "+=!" | ">=!" | "<=!"
COMPARISON: "==" | "!=" | "<=" | ">=" | /<(?!<)/ | />(?!>)/
SHIFT: "<<" | ">>"
SIGN: "+" | "-"
TIMES: /\*(?!\*)/ | "//" | "/" | "%"
POWER: "**"
OR: "or"
AND: "and"
NOT: "not"
BAR: "|"
CARET: "^"
AMPERSAND: "&"
TILDE: "~"
NAME: /[^\W\d]\w*/
NUMBER: /([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?j?(?!\w)/
STRING: /`\w*`|'\w*'|"\w*"/
%ignore /\s+/
"""
# What may have been left out, by a terminal that the parser would have taken; the first that fits.
_EXPECTED = {
    "ASSIGNMENT": "`=`, or one of the reductions `+=!`, `>=!` and `<=!`",
    "NUMBER": "a number, a name or an element such as x[N]",
    "NAME": "a name",
    "IN": "`in`",
    "RSQB": "`,` or `]`",
    "RPAR": "`)`",
    "SEMICOLON": "an operator, `where`, or `;` before the next statement",
    "LSQB": "`[`",
    "EQUAL": "`=`",
}


@dataclass(frozen=True)
class Span:
    """A stretch of `text`, which is the expression or one input, as `title` says."""

    title: str
    text: str
    start: int
    stop: int

    @property
    def spelling(self) -> str:
        return self.text[self.start : self.stop]

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.text.rfind("\n", 0, self.start)

    def describe(self) -> str:
        at = self.column - 1
        before = self.text[self.start - min(at, _CONTEXT) : self.start]
        before = "..." + before if at > _CONTEXT else before.lstrip()
        after = self.text[self.start : self.start + _CONTEXT + 1].partition("\n")[0]
        marks = "^" * max(min(self.stop - self.start, len(after), _CONTEXT), 1)
        after = after[:_CONTEXT] + "..." * (len(after) > _CONTEXT)
        shown = "".join(c if c.isprintable() else " " for c in before + after).rstrip()
        return (
            f"  In {self.title}, line {self.line}, column {self.column}\n"
            f"    {shown}\n    {' ' * len(before)}{marks}"
        )

    def error(self, problem: str, remedy: str = "") -> ExpressionError:
        error = ExpressionError(f"{problem}\n{self.describe()}\n{remedy}".rstrip())
        error.line, error.column = self.line, self.column
        return error


@dataclass(frozen=True, eq=False)
class Node:
    """`kind` is a rule of the grammar, or "token". A rule's children are in the text's order."""

    kind: str
    children: tuple[Node, ...]
    span: Span

    @property
    def text(self) -> str:
        return self.span.spelling


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", start=["program", "input"], propagate_positions=True)


def parse_program(text: str) -> Node:
    return _parse("program", "the expression", text, "")


def parse_input(text: str) -> Node:
    return _parse("input", "an input", text, " An input looks like x=float32[N:1024, 3].")


def _parse(rule: str, title: str, text: str, example: str) -> Node:
    span = functools.partial(Span, title, text)
    if len(text) > LONGEST_TEXT:
        problem = f"{title} has {len(text):,} characters, and the limit is {LONGEST_TEXT:,}"
        raise span(LONGEST_TEXT, len(text)).error(problem)

    def convert(tree: lark.Tree[lark.Token] | lark.Token, depth: int) -> Node:
        if isinstance(tree, lark.Token):
            return Node("token", (), span(tree.start_pos or 0, tree.end_pos or 0))
        where = span(0, 0) if tree.meta.empty else span(tree.meta.start_pos, tree.meta.end_pos)
        if depth > DEEPEST_NESTING:
            raise where.error(
                f"operations nest more than {DEEPEST_NESTING} deep",
                "Split it into several statements. Each term of a sum counts as a level.",
            )
        children = tuple([convert(child, depth + 1) for child in tree.children])
        return Node(str(tree.data), children, where)

    parser: Any = _parser().parse_interactive(text, start=rule)
    try:
        return convert(parser.resume_parse(), -1)
    except (lark.UnexpectedCharacters, lark.UnexpectedToken) as error:
        start = error.pos_in_stream or 0
        where = span(start, start + 1)
        if isinstance(error, lark.UnexpectedToken):
            start = len(text.rstrip()) if error.token.type == "$END" else start
            where = span(start, start + len(error.token))
        accepted = parser.accepts()
        wanted = next((words for name, words in _EXPECTED.items() if name in accepted), "the end")
        problem = f"unexpected {where.spelling[:40]!r}" if where.spelling else "the text ends early"
        raise where.error(problem, f"Expected {wanted}.{example}") from None
