"""Compare pkport with its peers, on the CPU or a GPU: `python benchmarks/run.py --help`.

Answers that disagree end the run with an error. A missed target is only reported, since times
depend on the machine.
"""

import json
import os
import sys
from tempfile import TemporaryDirectory
from typing import Any

import contenders
import gpu.contenders
import gpu.setup
import machine
import opencl.launch
import opencl.registers
import opencl.speed
import report
from agreement import DisagreementError
from gpu.sections import bandwidth, cubin, graphs, host_time, kernels, registers
from options import Options, parse_options
from sections import (
    applications,
    arrays,
    cache,
    cold,
    edges,
    elements,
    fusion,
    lammps,
    launch,
    matmul,
    memory,
    races,
    ranks,
    replay,
    second_process,
    sharing,
    small_arrays,
    speed,
    training,
    wide,
)

CONTENDERS = {
    "OpenMP": (*contenders.CONTENDERS, "warp"),
    "Cuda": gpu.contenders.CONTENDERS,
    "OpenCL": opencl.CONTENDERS,
}
SECTIONS = {
    "OpenMP": {
        "wide": wide,
        "speed": speed,
        "small_arrays": small_arrays,
        "edges": edges,
        "races": races,
        "matmul": matmul,
        "applications": applications,
        "lammps": lammps,
        "arrays": arrays,
        "elements": elements,
        "fusion": fusion,
        "training": training,
        "launch": launch,
        "replay": replay,
        "sharing": sharing,
        "ranks": ranks,
        "cold": cold,
        "second_process": second_process,
        "cache": cache,
        "memory": memory,
    },
    "Cuda": {
        "speed": kernels,
        "bandwidth": bandwidth,
        "launch": host_time,
        "replay": graphs,
        "cold": cubin,
        "registers": registers,
    },
    "OpenCL": {"speed": opencl.speed, "launch": opencl.launch, "registers": opencl.registers},
}


def describe_setup(options: Options) -> dict[str, str]:
    setup = machine.describe()
    for name in options.contenders:
        try:
            setup[name] = contenders.load(name).describe()
        except ModuleNotFoundError as error:
            sys.exit(f"{error}. Install it, or leave {name} out with --contenders.")
    return setup


def save(results: dict[str, Any], options: Options) -> None:
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


def main() -> None:
    options = parse_options(CONTENDERS, SECTIONS)
    if options.space == "Cuda":
        options, setup = gpu.setup.prepare(options)
    elif options.space == "OpenCL":
        setup = opencl.describe_setup()
    else:
        setup = describe_setup(options)
    for name, description in setup.items():
        report.note(f"{name:<10}{description}")
    if options.quick:
        report.note("With --quick the sizes are tiny, so the numbers below mean little.")

    results: dict[str, Any] = {"setup": setup, "quick": options.quick, "rounds": options.rounds}
    failures = []
    for name in options.sections:
        section = SECTIONS[options.space][name]
        report.heading(section.TITLE)
        names = options.among(*section.CONTENDERS)
        if not names:
            report.note(f"Skipped: this needs {' or '.join(section.CONTENDERS)}.")
            continue
        try:
            results[name] = section.run(names, options)
        except DisagreementError as error:
            sys.exit(f"WRONG ANSWER in {error}")
        failures += results[name].get("failures", [])
        # Written after every section, so that a run that is cut short keeps what it has.
        save(results, options)
    save(results, options)
    if failures:
        sys.exit("\n".join(f"FAILED: {failure}" for failure in failures))


if __name__ == "__main__":
    # No schedule that the user has tuned takes part, and none that is tuned here is kept.
    with TemporaryDirectory() as os.environ["PKPORT_DATA_DIR"]:
        main()
