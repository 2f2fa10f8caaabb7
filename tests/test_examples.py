"""Each example checks its own answer, so these tests need only see it through."""

import os
import subprocess
import sys

import pytest
from support import ROOT

PNG_SIGNATURE = b"\x89PNG"


def run_example(name, folder, *options, space="OpenMP"):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name, *options],
        cwd=folder,
        env=os.environ | {"PKPORT_SPACE": space},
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


def test_molecular_dynamics_conserves_energy_across_list_rebuilds(tmp_path, parallel_space):
    options = "--atoms", "256", "--steps", "12"
    printed = run_example("molecular_dynamics.py", tmp_path, *options, space=parallel_space.name)
    assert "12 steps, 1 list rebuilds" in printed
    assert abs(float(printed.split()[-1])) < 5e-3


def test_molecular_dynamics_conserves_energy_with_many_cells_and_vacancies(tmp_path):
    printed = run_example("molecular_dynamics.py", tmp_path, "--atoms", "1300", "--steps", "100")
    assert abs(float(printed.split()[-1])) < 2e-3


def test_tiled_matmul_handles_tiles_that_overhang(tmp_path, parallel_space):
    options = "--shape", "19", "13", "10", "--tile", "8"
    printed = run_example("tiled_matmul.py", tmp_path, *options, space=parallel_space.name)
    assert float(printed.split()[-1]) < 1e-12


def test_breadth_first_search_leaves_other_components_unreached(tmp_path, parallel_space):
    options = "--vertices", "500", "--degree", "3"
    printed = run_example("breadth_first_search.py", tmp_path, *options, space=parallel_space.name)
    assert 250 < int(printed.split()[-1]) < 500
