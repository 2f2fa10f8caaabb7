"""Importing pkport from a checkout, in which the core is not built."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pkport as pk

COMPILED = Path(pk._core.__file__)


def import_core(tmp_path, *installed):
    """Imports `_core` from a package that has only the Python file of that name."""
    (checkout := tmp_path / "checkout" / "pkport").mkdir(parents=True)
    (checkout / "__init__.py").touch()
    shutil.copy(Path(pk.__file__).with_name("_core.py"), checkout)
    path = os.pathsep.join(map(str, [checkout.parent, *installed]))
    command = [sys.executable, "-S", "-c", "from pkport import _core; print(_core.__file__)"]
    options = {"env": os.environ | {"PYTHONPATH": path}, "capture_output": True, "text": True}
    return subprocess.run(command, cwd=tmp_path, **options)


def test_the_installed_core_is_used(tmp_path):
    assert import_core(tmp_path, COMPILED.parents[1], *sys.path).stdout.strip() == str(COMPILED)


def test_with_none_installed_the_error_says_how_to_build_it(tmp_path):
    assert "is not built; run `pip install .`" in import_core(tmp_path).stderr
