"""What type checkers and editors make of pkport."""

import runpy
import subprocess
import sys

import pytest
from support import ROOT

import pkport as pk

TYPED = ROOT / "tests" / "typed"


def test_the_annotated_program_runs(space):
    runpy.run_path(str(TYPED / "solver.py"))["main"]()


def test_mypy_passes_the_annotated_program_and_finds_the_mistakes(tmp_path):
    pytest.importorskip("mypy")
    # As for an installed package, pkport's own modules are read and not reported on.
    options = "--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"
    command = [sys.executable, "-m", "mypy", *options, *TYPED.glob("*.py")]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "no issues found in 2 source files" in checked.stdout, checked.stdout + checked.stderr


@pytest.fixture(scope="module")
def at_end(tmp_path_factory):
    """An editor's view of a file, with the cursor at its end."""
    jedi = pytest.importorskip("jedi")
    jedi.settings.cache_directory = str(tmp_path_factory.mktemp("jedi"))
    options = {"project": jedi.Project(ROOT), "environment": jedi.InterpreterEnvironment()}
    return lambda text: jedi.Script(f"import pkport as pk\n{text}", **options)


def test_every_public_name_is_completed(at_end):
    names = {completion.name for completion in at_end("pk.").complete()}
    assert names >= {*pk.__all__, "abs", "bool", "float", "sum", "linalg", "fft"}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("pk.linalg.", "solve"),
        ("pk.zeros((3,)).", "extent"),
        ("pk.zeros((3,)).", "astype"),
        ("pk.zeros((3,)).", "resize"),
        ("pk.TeamPolicy(1, 1).", "set_scratch_size"),
        ("pk.prepare(pk.parallel_for, 1, f).", "loop_tree"),
        ("pk.export('', ", "replace="),
        ("pk.ScratchView1D.", "shmem_size"),
        ("def f(team: pk.TeamMember):\n    team.", "league_rank"),
        ("def f(i, x: pk.View2D[float]):\n    x.", "extent"),
        ("with pk.profile() as profile:\n    profile.", "by_label"),
    ],
)
def test_members_are_completed(at_end, text, name):
    assert name in {completion.name for completion in at_end(text).complete()}


def test_a_launch_shows_its_signature_and_its_help(at_end):
    signatures = at_end("pk.parallel_reduce(").get_signatures()
    assert "policy" in signatures[0].to_string()
    assert "combined" in signatures[0].docstring()
