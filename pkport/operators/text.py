"""The text that a user wrote, and errors that point into it."""

from __future__ import annotations

from dataclasses import dataclass

from pkport.errors import ExpressionError

_CONTEXT = 44  # characters shown on either side of a place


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
