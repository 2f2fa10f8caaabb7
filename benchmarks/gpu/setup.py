"""Finds the GPU, and the contenders that can use it."""

import dataclasses

import machine
from options import Options

from gpu import contenders, driver


def prepare(options: Options) -> tuple[Options, dict[str, str]]:
    """Return the options that suit this machine, and its description."""
    setup = machine.describe()
    del setup["threads"]
    if reason := driver.why_no_gpu():
        setup["gpu"] = reason
    else:
        setup["gpu"] = (
            f"{driver.card()}, {driver.architecture()}, "
            f"{driver.attribute(driver.MULTIPROCESSORS)} multiprocessors, "
            f"driver for CUDA {driver.version()}"
        )
    if driver.is_simulated():
        setup["warning"] = "The GPU is simulated: its times mean nothing, and --quick is implied."
        options = dataclasses.replace(options, quick=True)
    for name in options.contenders:
        reason = contenders.why_left_out(name)
        setup[name] = f"not run: {reason}" if reason else contenders.load(name).describe()
    return options, setup
