"""pkport's exceptions, and the source positions that they point at."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Position:
    """A stretch of one line of a user's source. Columns count UTF-8 bytes, as `ast` does."""

    file: str
    line: int
    function: str
    text: str
    start: int = 0
    stop: int = 0
    caller: Position | None = None

    def describe(self, *, caret: bool = False) -> str:
        """The position as a traceback shows it, below the calls that led to it."""
        lines = [self.caller.describe()] if self.caller else []
        lines.append(f'  File "{self.file}", line {self.line}, in {self.function}')
        lines.append(f"    {self.text.strip()}")
        if caret:
            encoded = self.text.encode()
            before = encoded[: self.start].decode(errors="ignore").lstrip()
            marked = encoded[self.start : self.stop].decode(errors="ignore").rstrip()
            lines.append("    " + " " * len(before) + "^" * max(len(marked), 1))
        return "\n".join(lines)


class TranslationError(Exception):
    """A workunit uses something that pkport cannot compile."""

    @classmethod
    def at(cls, position: Position, problem: str, remedy: str) -> TranslationError:
        return cls(f"{problem}\n{position.describe(caret=True)}\n{remedy}")


class KernelTypeError(TranslationError, TypeError):
    """A workunit applies an operation to a value, often an argument, of the wrong type."""


class DataRaceError(TranslationError):
    """Two items touch the same element, at least one writes it, and no atomic is used."""


class DataRaceWarning(RuntimeWarning):
    """A workunit's items were seen to depend on each other, so its launches run in order."""


class RepeatedCopyWarning(RuntimeWarning):
    """Launch after launch on a GPU copies the same host array, which could be moved there once."""


class ExpressionError(TranslationError):
    """An operator's text is wrong at this `line` and `column`, which count from 1."""

    line: int
    column: int


class OperatorError(ValueError):
    """A stored operator is damaged, or another one has its name."""


class ScheduleError(ValueError):
    """A schedule is malformed, or cannot be applied to a launch."""


class TracingError(RuntimeError):
    """A `pk.Graph` cannot record what the code does, or can no longer run what it recorded."""


class CompilerError(RuntimeError):
    """The compiler of a space is missing, or it failed."""


class DriverError(RuntimeError):
    """A back end has no usable device, or its driver reported an error."""


class CudaError(DriverError):
    """There is no usable GPU, or its driver reported an error."""


class OpenCLError(DriverError):
    """There is no usable OpenCL device, or its driver reported an error."""


class DeviceError(ValueError, RuntimeError):
    """There is no such GPU, or a View is not where a launch can reach it."""


def log_warning(message: str, *args: object) -> None:
    import logging  # which would slow `import pkport`

    logging.getLogger("pkport").warning(message, *args, stacklevel=2)
