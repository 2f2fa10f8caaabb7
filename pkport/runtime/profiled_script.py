"""The part of `pkport profile` that runs in the script's process, from import to exit."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import time
from typing import Any

from pkport.runtime import profiling
from pkport.runtime.profiles import Profile, printable

REQUEST = "PKPORT_PROFILED_SCRIPT"


def start_if_asked() -> None:
    request = json.loads(os.environ.pop(REQUEST, "{}"))
    # A process that the script started before its own import has inherited the request.
    if request.get("pid") != os.getpid():
        return
    from pkport.runtime import traces

    recorded = Profile(trace=traces.Timeline(request["trace"], request["events"]))
    recording = contextlib.ExitStack()
    recording.enter_context(profiling.recording(recorded))

    # Registered before any of the script's own, it runs after them, and after its threads end.
    @atexit.register
    def report() -> None:
        if os.getpid() == request["pid"]:
            recording.close()
            fields = _fields(recorded, traces.rank())
            # On a new line, since the script may not have ended its last.
            _print("\n" + (json.dumps(fields) if request["json"] else _text(recorded, fields)))


def _fields(recorded: Profile, rank: int | None) -> dict[str, Any]:
    trace = recorded.trace
    assert trace
    return {
        "rank": rank,
        "seconds": time.perf_counter() - recorded.started,
        **recorded.fields(),
        "trace": str(trace.path),
        "events_left_out": trace.left_out,
        "trace_error": trace.failure and trace.failure.strerror,
    }


def _text(recorded: Profile, fields: dict[str, Any]) -> str:
    whose = "" if fields["rank"] is None else f" of rank {fields['rank']}"
    lines = [
        f"pkport profile{whose}: {fields['seconds'] * 1e3:.1f} ms from import to exit",
        str(recorded),
        f"trace: {printable(fields['trace'])}",
    ]
    if count := fields["events_left_out"]:
        lines.append(f"The trace leaves out the last {count:,} events. --events raises its limit.")
    if error := fields["trace_error"]:
        lines.append(f"pkport: error: {error}")
    return "\n".join(lines)


def _print(text: str) -> None:
    """Print in one write, which ranks do not interleave, and past a replaced `sys.stdout`."""
    for stream in sys.stdout, sys.__stdout__:
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    with (
        contextlib.suppress(BrokenPipeError),
        open(1, "w", errors="backslashreplace", closefd=False) as output,
    ):
        output.write(text + "\n")
