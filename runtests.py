"""Run pkport's tests against the installed package. Other options go to pytest.

They run on all cores. `-n0` runs them in one process, and so do `-s` and `--pdb`.

With `--space Cuda`, tests run on the real GPUs. Those that need more GPUs than there are run on
two simulated ones. With `--space OpenCL`, they run on the devices that pkport finds.
"""

import argparse
import importlib.util
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# Without -P, pkport/ in the working folder would hide an ordinary install.
PYTHON = [sys.executable, "-P"]
NOTHING_SELECTED = 5


def pytest(arguments: list[str], **environment: str) -> int:
    command = [*PYTHON, "-m", "pytest", "-c", str(ROOT / "pyproject.toml"), *arguments]
    return subprocess.call(command, env=os.environ | environment)


def pytest_on_simulated_gpus(arguments: list[str]) -> int:
    folder = runpy.run_path(str(ROOT / "tests" / "standin" / "build.py"))["build"]()
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    print("Running on two simulated GPUs.", flush=True)
    return pytest(arguments, LD_LIBRARY_PATH=path)


def pytest_on_gpus(arguments: list[str]) -> int:
    count = int(
        subprocess.check_output([*PYTHON, "-c", "import pkport; print(pkport.device_count())"])
    )
    if count == 0:
        return pytest_on_simulated_gpus(arguments)
    elsewhere = "simulated or two_gpus" if count == 1 else "simulated"
    print(f"Running on {count} real GPU(s).", flush=True)
    statuses = [
        pytest([*arguments, "-m", f"not ({elsewhere})"]),
        pytest_on_simulated_gpus([*arguments, "-m", elsewhere]),
    ]
    ran = [status for status in statuses if status != NOTHING_SELECTED]
    return max(ran, key=abs, default=NOTHING_SELECTED)


def pytest_on_opencl(arguments: list[str]) -> int:
    os.environ.setdefault("POCL_DEVICES", "pthread pthread")  # so that PoCL offers two
    info = [*PYTHON, "-m", "pkport", "info", "--space", "OpenCL", "--json"]
    answer = json.loads(subprocess.check_output(info))
    if problem := answer["spaces"]["OpenCL"]["problem"]:
        sys.exit(problem)
    names = [device["name"] for device in answer["devices"]]
    print(f"Running on {'; '.join(names)}.", flush=True)
    if "(CPU," in names[0]:
        os.environ.setdefault("PKPORT_OPENCL_DEVICES", "cpu")
    arguments += [f"--ignore={ROOT / 'tests' / name}" for name in ("backends/cuda", "standin")]
    return pytest(arguments if len(names) > 1 else [*arguments, "-m", "not two_gpus"])


def official_suite(folder: Path, arguments: list[str]) -> int:
    """The array API standard's own tests. A first call may compile, so it has no deadline."""
    if not (folder / "array-api" / "src").is_dir():
        sys.exit(f"{folder} is no checkout of array-api-tests with its array-api submodule")
    command = [*PYTHON, "-m", "pytest", "--disable-deadline", *arguments]
    if not any((folder / each.split("::")[0]).exists() for each in arguments):
        command.append("array_api_tests")
    environment = {
        "ARRAY_API_TESTS_MODULE": "pkport",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
    }
    return subprocess.call(command, cwd=folder, env=os.environ | environment)


def can_use_all_cores(arguments: list[str]) -> bool:
    """pytest-xdist must load, and it would hide the output that `-s` asks for."""
    if os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD") or not importlib.util.find_spec("xdist"):
        return False
    return not {"-s", "--capture=no", "no:xdist"} & set(arguments)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-d", type=int, metavar="N", help="report the N slowest tests")
    parser.add_argument(
        "-t", action="append", default=[], metavar="PATH", help="a test, file or folder to run"
    )
    parser.add_argument("--space", metavar="NAME", help="run on this execution space alone")
    parser.add_argument(
        "--array-api", type=Path, metavar="DIR", help="run a checkout of data-apis/array-api-tests"
    )
    parser.add_argument(
        "--sanitize", action="store_true", help="build the core and CPU kernels with ASan and UBSan"
    )
    options, arguments = parser.parse_known_args()

    if options.space:
        os.environ["PKPORT_SPACE"] = options.space
    if options.sanitize:
        os.environ |= runpy.run_path(str(ROOT / "tests" / "sanitizers.py"))["build"]()
        arguments.append("--capture=sys")  # or a report would die with the process
    if options.d is not None:
        arguments.append(f"--durations={options.d}")
    arguments = [*map(os.path.abspath, options.t), *arguments]
    if options.array_api:
        return official_suite(options.array_api.resolve(), arguments)
    # pytest finds tests/ by itself only from the root.
    if Path.cwd() != ROOT and not any(os.path.exists(each.split("::")[0]) for each in arguments):
        arguments.insert(0, str(ROOT / "tests"))
    if can_use_all_cores(arguments):
        # It comes first, so that the user's own -n overrides it.
        os.environ["PYTEST_ADDOPTS"] = f"-n auto {os.environ.get('PYTEST_ADDOPTS', '')}"
    if os.environ.get("PKPORT_SPACE") == "OpenCL":
        return pytest_on_opencl(arguments)
    on_gpus = os.environ.get("PKPORT_SPACE") == "Cuda"
    return pytest_on_gpus(arguments) if on_gpus else pytest(arguments)


if __name__ == "__main__":
    sys.exit(main())
