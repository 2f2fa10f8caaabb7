"""A bad setting stops the command while the package is still being imported."""

import os
import subprocess
import sys
import sysconfig

import pytest

SCRIPT = [os.path.join(sysconfig.get_path("scripts"), "pkport")]
MODULE = [sys.executable, "-m", "pkport"]


@pytest.mark.parametrize(
    ("program", "name", "value"),
    [
        (SCRIPT, "PKPORT_CACHE_MB", "1GB"),
        (SCRIPT, "PKPORT_CPU", "avx2"),
        (SCRIPT, "PKPORT_CXX", "'my compiler"),
        (MODULE, "PKPORT_SPACE", "HIP"),
        ([sys.executable, "-P", "-mpkport"], "PKPORT_DATA_DIR", "~no-such-user/data"),
    ],
)
def test_a_bad_setting_is_one_line(tmp_path, program, name, value):
    done = subprocess.run(
        [*program, "info", "--json"],
        cwd=tmp_path,
        env=os.environ | {name: value},
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.startswith(f"pkport: error: {name}") and value in line
