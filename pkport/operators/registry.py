"""Exports, loads, retunes and removes operators, and loses none by accident."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pkport.errors import ExpressionError, OperatorError
from pkport.operators import records
from pkport.operators.calls import Operator
from pkport.operators.records import STORE, KernelKey, Record, TunedSchedule
from pkport.operators.values import suggestion

_DEFAULT_TRIALS = 20

# By name: the file's stamp, and the operator in it.
_loaded: dict[str, tuple[object, Operator]] = {}


def trials_of(config: str | None) -> int:
    if config is None or config == "":
        return 0
    if not isinstance(config, str) or not re.fullmatch(r"tune:[0-9]{1,6}", config):
        raise ValueError(f"config is 'tune:N', for N trials of tuning, not {config!r:.60}")
    return int(config.removeprefix("tune:"))


def _strings(what: str, example: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise TypeError(f"{what} is a list of strings, as in [{example!r}], not {value!r:.60}")
    return tuple(value)


def export(
    ir: str,
    inputs: Sequence[str],
    config: str | None,
    *,
    name: str | None,
    outputs: Sequence[str],
    replace: bool,
) -> Operator:
    if not isinstance(ir, str):
        raise TypeError(f"ir is a string, as in 'y[N] = 2 * x[N]', not {ir!r:.60}")
    trials = trials_of(config)
    record = Record(
        ir, _strings("inputs", "x=float32[N:1024]", inputs), _strings("outputs", "y", outputs)
    )
    name = Operator(name, record).name
    existing = _existing_record(name, record, replace=replace)
    tuned = _tune(name, existing or record, trials, again=False)
    if tuned or not existing:
        with STORE.locked():
            # Tuning takes long enough for another process to have written the file.
            existing = _existing_record(name, record, replace=replace)
            STORE.write(name, (existing or record).with_schedules(tuned).to_fields())
    operator = load(name)
    # Whatever another process has exported since, the caller gets what it asked for.
    return operator if operator.record.is_same_operator(record) else Operator(name, record)


def _existing_record(name: str, record: Record, *, replace: bool) -> Record | None:
    """The stored record of the same operator, or None if the name is free or may be taken."""
    records.path_of(name)
    try:
        existing = load(name).record
    except KeyError:
        return None
    except OperatorError:
        if replace:
            return None
        raise
    if existing.is_same_operator(record):
        return existing
    if replace:
        return None
    raise OperatorError(
        f"a different operator is already exported as '{name}', in {records.path_of(name)}:\n"
        f"    {existing.ir.strip():.200}\n    {' '.join(existing.inputs):.200}\n"
        "Choose another name, or overwrite it with replace=True (--replace)."
    )


def _tune(name: str, record: Record, trials: int, *, again: bool) -> dict[KernelKey, TunedSchedule]:
    if not trials:
        return {}
    from pkport.operators.tuning import tune  # only those who tune pay for this import

    return tune(Operator(name, record), trials, again=again)


def retune(name: str, trials: int | None) -> Operator:
    """Tune again, by default with as many trials as before. Other devices' schedules stay."""
    record = load(name).record
    if trials is None:
        trials = max((tuned.trials for tuned in record.schedules.values()), default=_DEFAULT_TRIALS)
    tuned = _tune(name, record, max(trials, 1), again=True)
    with STORE.locked():
        existing = records.read(name)
        if not existing or not existing.is_same_operator(record):
            raise OperatorError(f"'{name}' was removed or replaced while it was being tuned")
        STORE.write(name, existing.with_schedules(tuned).to_fields())
    return load(name)


def _missing(name: str) -> KeyError:
    hint = suggestion(str(name), records.names())
    return KeyError(f"no operator {name!r:.120} is exported in {STORE.folder}. {hint}".strip())


def load(name: str) -> Operator:
    """The operator in the file as it is now. Raises KeyError if there is none."""
    if (stamp := records.stamp(name)) is None:
        raise _missing(name)
    if (cached := _loaded.get(name)) and cached[0] == stamp:
        return cached[1]
    if not (record := records.read(name)):
        raise _missing(name)
    try:
        operator = Operator(name, record)
    except (ExpressionError, ValueError) as error:
        raise records.damage_error(name, error) from None
    _loaded[name] = stamp, operator
    return operator


def remove(name: str) -> None:
    if records.stamp(name) is None:
        raise _missing(name)
    with STORE.locked():
        records.path_of(name).unlink(missing_ok=True)
    _loaded.pop(name, None)
