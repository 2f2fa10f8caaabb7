"""Helpers that tests in several folders share."""

import importlib.util
import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import pkport as pk

ROOT = Path(__file__).resolve().parent.parent
PREAMBLE = "import cmath\nimport math\n\nimport numpy as np\n\nimport pkport as pk\n\n"
_numbers = itertools.count()


def load_module(folder, source):
    """Import `source`, below PREAMBLE, from a new file in `folder`."""
    path = Path(folder) / f"generated_{next(_numbers)}.py"
    path.write_text(PREAMBLE + textwrap.dedent(source), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def start_script(folder, source, **environment):
    """Start `source`, below PREAMBLE, in a new Python. A variable given as None is unset."""
    path = Path(folder) / f"script_{next(_numbers)}.py"
    path.write_text(PREAMBLE + textwrap.dedent(source), encoding="utf-8")
    merged = {**os.environ, **environment}
    return subprocess.Popen(
        [sys.executable, str(path)],
        cwd=folder,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The output of a script that must succeed."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def run_script(folder, source, **environment):
    return finish(start_script(folder, source, **environment))


def assert_same(actual, expected):
    """The same dtype, shape and values, down to the sign of zero. Any NaN equals any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind in "fc":
        for part in np.real, np.imag:
            numbers = ~np.isnan(part(expected))
            np.testing.assert_array_equal(
                np.signbit(part(actual)) & numbers, np.signbit(part(expected)) & numbers
            )


def placed(array):
    """A copy in the default space's memory."""
    view = pk.View(array.shape, array.dtype)
    view[...] = array
    return view
