"""Each example checks its own answer, so these tests need only see it through."""

import os
import subprocess
import sys

import pytest
from support import ROOT

PNG_SIGNATURE = b"\x89PNG"


def run_example(name, folder, *options):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name, *options],
        cwd=folder,
        env=os.environ | {"PKPORT_SPACE": "OpenMP"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_quickstart_agrees_with_numpy(tmp_path):
    _, ours, _, numpys = run_example("quickstart.py", tmp_path).split()
    assert float(ours) == pytest.approx(float(numpys))


@pytest.mark.parametrize(
    ("options", "picture"), [([], "heat.png"), (["--output", "plate.png"], "plate.png")]
)
def test_heat_saves_its_picture(tmp_path, options, picture):
    run_example("heat.py", tmp_path, *options)
    assert os.listdir(tmp_path) == [picture]
    assert (tmp_path / picture).read_bytes().startswith(PNG_SIGNATURE)


def test_conjugate_gradients_converges(tmp_path):
    assert float(run_example("conjugate_gradients.py", tmp_path).split()[-1]) < 1e-6
