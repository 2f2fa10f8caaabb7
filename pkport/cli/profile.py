"""`pkport profile`.

This process becomes `python script.py`, so all that Python does for a script holds, and the script
can still set the environment before it imports pkport. That import starts the profile.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

import pkport
from pkport import cgroups
from pkport.cli.command import CommandError, Commands, add_command, positive
from pkport.runtime import profiled_script, traces


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "profile", "run a script, and show where its kernels spent their time", _profile
    )
    parser.usage = "%(prog)s [--json] [--trace FILE] [--events N] [-m] SCRIPT [ARGUMENT ...]"
    parser.add_argument(
        "--trace", metavar="FILE", help="the timeline, for Perfetto; by default SCRIPT.trace.json"
    )
    parser.add_argument(
        "--events",
        type=positive,
        default=traces.MOST_EVENTS,
        metavar="N",
        help="the most events in the timeline: %(default)s",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="as python -m")
    # As one list, so that a `--` after the script reaches it.
    parser.add_argument(
        "line", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script and its arguments"
    )
    parser.set_defaults(refuse=parser.error)


def _profile(options: argparse.Namespace) -> NoReturn:
    line = options.line[1:] if options.line[:1] == ["--"] else options.line
    if not line:
        options.refuse("name the script to run")
    script = Path(line[0]).absolute()
    if not options.is_module and not script.exists():
        raise CommandError(f"there is no script {script}")
    name = script.name if options.is_module else script.stem
    trace = Path(f"{name}.trace.json" if options.trace is None else options.trace).absolute()
    if trace.exists() and script.exists() and trace.samefile(script):
        raise CommandError(f"{trace} is the script itself; name another file for the trace")
    traces.destination(trace)
    request = {
        "pid": os.getpid(),
        "trace": str(trace),
        "events": options.events,
        "json": options.json,
    }
    cgroups.set_affinity(pkport._CORES_AT_IMPORT)
    os.execve(
        sys.executable,
        [sys.executable, "-m" if options.is_module else "--", *line],
        os.environ | {profiled_script.REQUEST: json.dumps(request)},
    )
