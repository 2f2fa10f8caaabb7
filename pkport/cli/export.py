"""`pkport export`: makes, lists, retunes and removes operators."""

from __future__ import annotations

import argparse
from typing import Any

from pkport.cli.command import (
    Answer,
    CommandError,
    Commands,
    add_command,
    add_place_options,
    counted,
    enter_place,
)
from pkport.errors import ExpressionError, OperatorError
from pkport.operators import records, registry
from pkport.operators.calls import Operator

# The options that each action takes, besides --json.
_TAKES = {
    "ir": {"input", "output", "name", "replace", "config", "space", "device"},
    "retune": {"config", "space", "device"},
    "list": set[str](),
    "remove": set[str](),
}


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "export", "make and manage operators from index expressions", _run
    )
    action = parser.add_mutually_exclusive_group(required=True).add_argument
    action("--ir", metavar="TEXT", help='the statements, as in "y[N] +=! x[N, K]"')
    action("--retune", metavar="NAME", help="tune an exported operator again")
    action("--list", action="store_true", default=None, help="show the exported operators")
    action("--remove", metavar="NAME", help="delete an exported operator")
    add = parser.add_argument
    add("-i", "--input", action="append", help='one for each, as in "x=float32[N:1024, K:64]"')
    add("-o", "--output", action="append", help="a result to return; by default the last")
    add("-c", "--config", metavar="tune:N", help="try N schedules for each kernel")
    add("--name", help="by default, that of the last statement's result")
    add("--replace", action="store_true", default=None, help="overwrite a different operator")
    add_place_options(parser)


def _run(options: argparse.Namespace) -> Answer:
    action = next(name for name in _TAKES if getattr(options, name) is not None)
    for option in sorted(_TAKES["ir"] - _TAKES[action]):
        if getattr(options, option) is not None:
            raise CommandError(f"--{option} does not go with --{action}")
    enter_place(options)
    try:
        if action == "list":
            return _list()
        if action == "remove":
            registry.remove(options.remove)
            return Answer({"removed": options.remove}, f"Removed {options.remove}")
        operator = _export(options) if action == "ir" else _retune(options)
    except (ExpressionError, ValueError, KeyError, IndexError, ArithmeticError) as error:
        lines = *error.args[:1], *getattr(error, "__notes__", ())
        raise CommandError("\n".join(map(str, lines))) from None
    fields = _describe(operator)
    return Answer(fields, f"{_text(fields)}\nStored in {fields['file']}")


def _export(options: argparse.Namespace) -> Operator:
    return registry.export(
        options.ir,
        options.input or (),
        options.config,
        name=options.name,
        outputs=options.output or (),
        replace=bool(options.replace),
    )


def _retune(options: argparse.Namespace) -> Operator:
    trials = None if options.config is None else registry.trials_of(options.config)
    if trials == 0:
        raise CommandError("--retune needs at least one trial, as in -c tune:5")
    return registry.retune(options.retune, trials)


def _describe(operator: Operator) -> dict[str, Any]:
    fields = {"name": operator.name, "file": str(records.path_of(operator.name)), "problem": None}
    return fields | {"signature": operator.signature} | operator.record.to_fields()


def _text(fields: dict[str, Any]) -> str:
    if fields["problem"]:
        return f"{fields['name']} is unusable: {fields['problem']}"
    lines = [fields["signature"], f"  {' '.join(fields['ir'].split())}"]
    lines += (
        f"  {tuned['result']!r} is tuned on {tuned['space']} ({tuned['device']}), "
        f"in {counted(tuned['trials'], 'trial')}"
        for tuned in fields["schedules"]
    )
    return "\n".join(lines)


def _list() -> Answer:
    operators = []
    for name in records.names():
        try:
            operators.append(_describe(registry.load(name)))
        except (OperatorError, KeyError) as error:
            operators.append(
                {"name": name, "file": str(records.path_of(name)), "problem": error.args[0]}
            )
    folder = str(records.STORE.folder)
    lines = [f"{counted(len(operators), 'operator')} in {folder}", *map(_text, operators)]
    return Answer({"folder": folder, "operators": operators}, "\n".join(lines))
