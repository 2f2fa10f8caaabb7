"""Compare pkport with C++ OpenMP, Numba and Taichi: `python benchmarks/run.py --help`.

Answers that disagree end the run with an error. A missed target is only reported, since times
depend on the machine.
"""

import json
import sys
from typing import Any

import contenders
import machine
import report
from agreement import DisagreementError
from options import Options, parse_options
from sections import cache, cold, launch, memory, speed

SECTIONS = {"speed": speed, "launch": launch, "cold": cold, "cache": cache, "memory": memory}


def describe_setup(options: Options) -> dict[str, str]:
    setup = machine.describe()
    for name in options.contenders:
        try:
            setup[name] = contenders.load(name).describe()
        except ModuleNotFoundError as error:
            sys.exit(f"{error}. Install it, or leave {name} out with --contenders.")
    return setup


def main() -> None:
    options = parse_options(SECTIONS)
    setup = describe_setup(options)
    for name, description in setup.items():
        report.note(f"{name:<10}{description}")
    if options.quick:
        report.note("With --quick the sizes are tiny, so the numbers below mean little.")

    results: dict[str, Any] = {"setup": setup, "quick": options.quick, "rounds": options.rounds}
    for name in options.sections:
        section = SECTIONS[name]
        report.heading(section.TITLE)
        names = options.among(*section.CONTENDERS)
        if not names:
            report.note(f"Skipped: this needs {' or '.join(section.CONTENDERS)}.")
            continue
        try:
            results[name] = section.run(names, options)
        except DisagreementError as error:
            sys.exit(f"WRONG ANSWER in {error}")
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
