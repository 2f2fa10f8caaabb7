"""Parses the command line, runs one command, and prints its answer."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence

from pkport.cli import bench, cache, export, info, profile, tuned
from pkport.cli.command import CommandError
from pkport.errors import CompilerError, DeviceError, DriverError

_COMMANDS = info, bench, profile, export, tuned, cache
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    parser = argparse.ArgumentParser(
        prog="pkport", description="Inspect and measure what pkport runs on."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        module.register(commands)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack µ, or a name
    try:
        answer = options.run(options)
    except (CommandError, CompilerError, DriverError, DeviceError, MemoryError, OSError) as error:
        print(f"pkport: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    try:
        print(json.dumps(answer.fields, indent=2) if options.json else answer.text, flush=True)
    except BrokenPipeError:  # as under `head`; Python would try again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
