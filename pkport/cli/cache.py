"""`pkport cache`."""

from __future__ import annotations

import argparse

from pkport.cli.command import Answer, Commands, add_command, add_group, counted
from pkport.config import settings
from pkport.runtime import cache


def register(commands: Commands) -> None:
    group = add_group(commands, "cache", "manage the cache of compiled kernels")
    add_command(
        group, "clear", "delete the compiled kernels; operators and tuned schedules stay", _clear
    )


def _clear(options: argparse.Namespace) -> Answer:
    entries = cache.entries()
    for path in entries:
        path.unlink(missing_ok=True)
    size = sum(entries.values())
    return Answer(
        {"folder": str(settings.cache_dir), "kernels": len(entries), "bytes": size},
        f"Removed {counted(len(entries), 'kernel')} ({size / 2**20:.1f} MB) "
        f"from {settings.cache_dir}",
    )
