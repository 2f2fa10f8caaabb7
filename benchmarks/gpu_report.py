"""The whole GPU report: the tests on the Cuda space, and then the benchmark.

It needs no network. Each step is stopped if it overruns, which counts as a failure, so that the
report ends within ten minutes. So is each test, which then shows its stack while the rest go on.
The benchmark runs even if the tests fail.
Tests that need mkdocs or MPI skip where those are missing.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TextIO

import report

ROOT = Path(__file__).resolve().parents[1]
# Every worker holds a CUDA context of its own on the card.
MOST_WORKERS = 16
# The tests may take this much of the time, and the benchmark has whatever is left.
TESTS_SHARE = 0.55
GRACE_SECONDS = 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--output", type=Path, metavar="DIR", help="keep the logs and JSON here")
    parser.add_argument(
        "--seconds", type=float, default=570, metavar="N", help="for both steps (default: 570)"
    )
    parser.add_argument(
        "--test-seconds", type=float, default=120, metavar="N", help="for one test (default: 120)"
    )
    parser.add_argument(
        "-t", action="append", default=[], metavar="PATH", help="run only these tests"
    )
    parser.add_argument("--quick", action="store_true", help="a tiny benchmark of one round")
    options = parser.parse_args()
    if min(options.seconds, options.test_seconds) <= 0:
        parser.error("--seconds and --test-seconds must be positive")
    return options


def run_step(name: str, arguments: list[str], seconds: float, output: Path | None) -> str | None:
    """Run a Python script, showing and logging what it prints. Return why it failed, if it did."""
    report.heading(f"The {name}: python {shlex.join(arguments)}")
    start = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    )
    with open(output / f"{name}.log" if output else os.devnull, "w", buffering=1) as log:
        echo = threading.Thread(target=_echo, args=(process.stdout, log), daemon=True)
        echo.start()
        try:
            status = process.wait(seconds)
            failure = f"exit status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = f"stopped at the limit of {seconds:.0f} s"
        finally:
            # An interrupt comes first, since pytest then reports the failures so far. Nothing of
            # this step may be left on the card while the next is timed.
            for number in signal.SIGINT, signal.SIGKILL:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
                echo.join(GRACE_SECONDS / 2)
            process.poll()
    report.note(f"The {name} took {time.monotonic() - start:.0f} s.")
    return failure


def _echo(lines: TextIO, log: TextIO) -> None:
    for line in lines:
        log.write(line)
        print(line, end="", flush=True)


def main() -> int:
    options = parse_options()
    deadline = time.monotonic() + options.seconds
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    tests = ["runtests.py", "--space", "Cuda", "-q", f"--numprocesses={workers}"]
    tests += ["--dist=worksteal", "--tb=short", "-d", "10"]
    # This ends a worker even inside the driver. xdist then fails its test, and starts another.
    tests += ["-o", f"faulthandler_timeout={options.test_seconds}"]
    tests += ["-o", "faulthandler_exit_on_timeout=true", "--max-worker-restart=1000"]
    for path in options.t:
        tests += ["-t", os.path.abspath(path)]
    benchmark = ["benchmarks/run.py", "--space", "Cuda"]
    if options.quick:
        benchmark += ["--quick", "--rounds", "1"]
    if output := options.output and options.output.resolve():
        output.mkdir(parents=True, exist_ok=True)
        (output / "benchmark.json").unlink(missing_ok=True)
        benchmark += ["--json", str(output / "benchmark.json")]

    failures = {"tests": run_step("tests", tests, options.seconds * TESTS_SHARE, output)}
    failures["benchmark"] = run_step("benchmark", benchmark, deadline - time.monotonic(), output)
    report.heading("Summary")
    for name, failure in failures.items():
        report.note(f"{name:<11}{f'FAILED: {failure}' if failure else 'finished without error'}")
    return int(any(failures.values()))


if __name__ == "__main__":
    sys.exit(main())
