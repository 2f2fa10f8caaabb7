"""`pkport tuned`: the schedules that tuning has stored."""

from __future__ import annotations

import argparse
from typing import Any

from pkport.cli.command import (
    Answer,
    CommandError,
    Commands,
    add_command,
    add_group,
    counted,
    figure,
    table,
)
from pkport.ir.schedule import Schedule
from pkport.runtime import stored_schedules
from pkport.runtime.stored_schedules import STORE


def register(commands: Commands) -> None:
    group = add_group(commands, "tuned", "see and drop the schedules that tuning has stored")
    add_command(group, "list", "show the stored schedules", _list)
    drop = add_command(group, "drop", "delete stored schedules", _drop)
    which = drop.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "names", nargs="*", default=[], metavar="NAME", help="a schedule's id, or a workunit's name"
    )
    which.add_argument("--all", action="store_true", help="every stored schedule")


def _describe(entry_id: str) -> dict[str, Any]:
    fields = {"id": entry_id, "file": str(STORE.path(entry_id))}
    try:
        entry = stored_schedules.read(entry_id)
    except stored_schedules.READ_ERRORS as error:
        return fields | {"problem": stored_schedules.describe_problem(error)}
    return fields | ({"problem": None} | entry.to_fields() if entry else {"problem": "it is gone"})


def _list(options: argparse.Namespace) -> Answer:
    entries = [*map(_describe, stored_schedules.ids())]
    entries.sort(key=lambda entry: (entry.get("workunit", ""), entry.get("size_class", 0)))
    lines = [f"{counted(len(entries), 'schedule')} in {STORE.folder}"]
    if usable := [entry for entry in entries if not entry["problem"]]:
        head = "id", "workunit", "space", "device", "items up to", "default µs", "tuned µs", ""
        lines.append(table([head, *map(_row, usable)], "<<<<>>><"))
    lines += (
        f"{entry['file']} is unusable: {entry['problem']}" for entry in entries if entry["problem"]
    )
    return Answer({"folder": str(STORE.folder), "schedules": entries}, "\n".join(lines))


def _row(fields: dict[str, Any]) -> list[str]:
    return [
        *(fields[name] for name in ("id", "workunit", "space", "device")),
        f"{4 ** fields['size_class']:,}",
        *(figure(1e6 * fields[name]) for name in ("default_seconds", "seconds")),
        repr(Schedule.from_dict(fields["schedule"])),
    ]


def _drop(options: argparse.Namespace) -> Answer:
    workunits = {name: _describe(name).get("workunit") for name in stored_schedules.ids()}
    for name in options.names:
        if name not in workunits and name not in workunits.values():
            raise CommandError(
                f"no stored schedule has the id or the workunit {name!r}, so none was dropped. "
                "`pkport tuned list` shows them."
            )
    dropped = [
        entry_id
        for entry_id, workunit in workunits.items()
        if options.all or entry_id in options.names or workunit in options.names
    ]
    for entry_id in dropped:
        stored_schedules.remove(entry_id)
    return Answer({"dropped": dropped}, f"Dropped {counted(len(dropped), 'schedule')}")
