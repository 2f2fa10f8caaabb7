"""Which compiler runs, and that the toolchain extra's is as good as the machine's."""

import os
import platform
import shutil

import pytest
from support import run_script, start_script

BITS = """
import hashlib

from pkport.backends.cpu import toolchain

@pk.workunit
def mix(i, acc, x, single, z, counts):
    smooth = math.exp(x[i]) * math.sin(x[i]) + abs(x[i]) ** 0.3
    single[i] = np.log(abs(single[i])) * single[i] + np.sqrt(abs(single[i]))
    z[i] = cmath.exp(z[i]) / (z[i] + 3)
    pk.atomic_add(counts, [int(x[i] * 100) % 7], 1)
    x[i] = smooth + math.lgamma(x[i]) + x[i] % 0.7
    acc += smooth

x = np.random.default_rng(0).normal(0, 3, 1003)
arrays = {"x": x, "single": x.astype("f4"), "z": x + 1j * x[::-1], "counts": np.zeros(7, int)}
launch = pk.prepare(pk.parallel_reduce, len(x), mix, **arrays)
print(toolchain.find().compiler[0])
print(launch().hex(), hashlib.sha256(b"".join(map(bytes, arrays.values()))).hexdigest())
print(b"_ZGV" in launch.binary())
"""
WITHOUT_THE_EXTRA = "import sys; sys.modules['ziglang'] = None\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home, which holds the cache and the temporary files too."""
    (folder := tmp_path / "home").mkdir()
    for name in "CXX", "PKPORT_CXX", "PKPORT_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    for name, value in {"HOME": folder, "TMPDIR": folder, "PKPORT_SPACE": "OpenMP"}.items():
        monkeypatch.setenv(name, str(value))
    return folder


def test_with_nothing_on_the_path_the_extra_gives_the_same_bits(tmp_path, home):
    ziglang = pytest.importorskip("ziglang")
    compiler, bits, has_vector_math = run_script(tmp_path, BITS, PATH=home).splitlines()
    assert os.path.dirname(compiler) == os.path.dirname(ziglang.__file__)
    assert has_vector_math == str(platform.machine() == "x86_64")
    assert [path.suffix for path in home.rglob("*") if path.is_file()] == [".kernel"]
    assert run_script(tmp_path, BITS, PKPORT_CXX="ziglang").splitlines()[:2] == [compiler, bits]
    if own := shutil.which("g++") or shutil.which("clang++"):
        assert run_script(tmp_path, BITS).splitlines()[:2] == [own, bits]


@pytest.mark.parametrize(
    ("named", "missing"), [(None, "one"), ("absent++ -O1", "'absent++'"), ("ziglang", "'ziglang'")]
)
def test_without_a_compiler_the_error_says_what_to_install(tmp_path, home, named, missing):
    process = start_script(tmp_path, WITHOUT_THE_EXTRA + BITS, PATH=home, PKPORT_CXX=named)
    error = process.communicate(timeout=120)[1].partition("CompilerError: ")[2]
    assert f"cannot find {missing}" in error
    assert "pkport[toolchain]" in error and "apt install g++" in error


def test_a_compiler_may_be_named_by_a_relative_path_with_spaces(tmp_path, home):
    if not (own := shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("there is no compiler on the PATH")
    (script := tmp_path / "my cxx").write_text(f'#!/bin/sh\nexec "{own}" "$@"\n')
    script.chmod(0o700)
    assert run_script(tmp_path, BITS, PKPORT_CXX="./my cxx").splitlines()[0] == str(script)
