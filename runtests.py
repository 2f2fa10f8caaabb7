"""Run pkport's tests against the installed package. Other options go to pytest."""

import argparse
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-d", type=int, metavar="N", help="report the N slowest tests")
    parser.add_argument(
        "-t", action="append", default=[], metavar="PATH", help="a test, file or folder to run"
    )
    parser.add_argument("--space", metavar="NAME", help="run on this execution space alone")
    options, arguments = parser.parse_known_args()

    # pkport/ beside this script would hide an ordinary install.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != ROOT]
    if options.space:
        os.environ["PKPORT_SPACE"] = options.space
    if options.d is not None:
        arguments.append(f"--durations={options.d}")

    import pytest

    # pytest finds tests/ by itself only from the root.
    tests = [os.path.abspath(path) for path in options.t]
    if (
        not tests
        and Path.cwd() != ROOT
        and not any(os.path.exists(a.split("::")[0]) for a in arguments)
    ):
        tests = [str(ROOT / "tests")]
    return pytest.main(["-c", str(ROOT / "pyproject.toml"), *tests, *arguments])


if __name__ == "__main__":
    sys.exit(main())
