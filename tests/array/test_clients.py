"""SciPy reads its setting at import, so the clients run in a process of their own."""

from pathlib import Path

import pytest
from support import run_script

import pkport as pk


@pytest.mark.skipif(not pk.get_default_space().is_host, reason="the clients run on the host")
def test_scipy_scikit_learn_and_array_api_extra_give_views(tmp_path):
    source = (Path(__file__).parent / "clients.py").read_text()
    assert run_script(tmp_path, source, SCIPY_ARRAY_API=1, PKPORT_SPACE="OpenMP") == "20\n"
