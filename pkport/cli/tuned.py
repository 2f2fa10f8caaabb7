"""`pkport tuned`: the schedules that tuning has stored."""

from __future__ import annotations

import argparse
from pathlib import Path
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


def register(commands: Commands) -> None:
    group = add_group(commands, "tuned", "see and drop the schedules that tuning has stored")
    add_command(group, "list", "show the stored schedules", _list)
    drop = add_command(group, "drop", "delete stored schedules", _drop)
    which = drop.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "names", nargs="*", default=[], metavar="NAME", help="a schedule's id, or a workunit's name"
    )
    which.add_argument("--all", action="store_true", help="every stored schedule")


def _describe(path: Path) -> dict[str, Any]:
    known = {"id": path.stem, "file": str(path)}
    try:
        return known | {"problem": None} | stored_schedules.to_fields(stored_schedules.read(path))
    except (OSError, stored_schedules.UnusableError) as error:
        return known | {"problem": str(error)}


def _list(options: argparse.Namespace) -> Answer:
    found = [*map(_describe, stored_schedules.files())]
    found.sort(key=lambda each: (each.get("workunit", ""), each.get("size_class", 0)))
    lines = [f"{counted(len(found), 'schedule')} in {stored_schedules.folder()}"]
    if usable := [each for each in found if not each["problem"]]:
        head = "id", "workunit", "space", "device", "items up to", "default µs", "tuned µs", ""
        lines.append(table([head, *map(_row, usable)], "<<<<>>><"))
    lines += (f"{each['file']} is unusable: {each['problem']}" for each in found if each["problem"])
    return Answer({"folder": str(stored_schedules.folder()), "schedules": found}, "\n".join(lines))


def _row(fields: dict[str, Any]) -> list[str]:
    return [
        *(fields[name] for name in ("id", "workunit", "space", "device")),
        f"{4 ** fields['size_class']:,}",
        *(figure(1e6 * fields[name]) for name in ("default_seconds", "seconds")),
        repr(Schedule.from_dict(fields["schedule"])),
    ]


def _drop(options: argparse.Namespace) -> Answer:
    names = {
        path: {path.stem, _describe(path).get("workunit")} for path in stored_schedules.files()
    }
    for name in options.names:
        if not any(name in own for own in names.values()):
            raise CommandError(
                f"no stored schedule has the id or the workunit {name!r}, so none was dropped. "
                "`pkport tuned list` shows them."
            )
    doomed = [path for path, own in names.items() if options.all or own & set(options.names)]
    for path in doomed:
        stored_schedules.remove(path)
    return Answer(
        {"dropped": [path.stem for path in doomed]}, f"Dropped {counted(len(doomed), 'schedule')}"
    )
