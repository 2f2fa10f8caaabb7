"""What every command shares: its options, and the form of its answer."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pkport.runtime import devices, spaces
from pkport.runtime.spaces import ExecutionSpace

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


class CommandError(Exception):
    """The command cannot do what was asked. The user sees the message, and no traceback."""


@dataclass(frozen=True)
class Answer:
    fields: dict[str, Any]  # for --json
    text: str


def add_group(commands: Commands, name: str, summary: str) -> Commands:
    parser = commands.add_parser(name, help=summary, description=summary)
    return parser.add_subparsers(required=True, metavar="COMMAND")


def add_command(
    commands: Commands, name: str, summary: str, run: Callable[[argparse.Namespace], Answer]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)
    return parser


def add_place_options(parser: argparse.ArgumentParser) -> None:
    names = {space.name.lower(): space.name for space in spaces.AVAILABLE}
    parser.add_argument(
        "--space",
        type=lambda text: names.get(text.lower(), text),
        choices=names.values(),
        help="the execution space",
    )
    parser.add_argument(
        "--device", type=int, metavar="N", help="the GPU; without a GPU space, of Cuda"
    )


def enter_place(options: argparse.Namespace) -> ExecutionSpace:
    """Make the space and the device that the options name the defaults."""
    if options.device is not None:
        usual = spaces.get_default_space()
        if (space := spaces.resolve(options.space or ("Cuda" if usual.is_host else usual))).is_host:
            raise CommandError(f"--device names a GPU, and the {options.space} space uses none")
        spaces.set_default_space(space)
        devices.set_device(options.device)
    elif options.space:
        spaces.set_default_space(options.space)
    return spaces.get_default_space()


def positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) < 2**63:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in rows)


def billions(rate: float | None) -> float | None:
    return None if rate is None else rate / 1e9


def figure(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:,.1f}" if value >= 10 else f"{value:#.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
