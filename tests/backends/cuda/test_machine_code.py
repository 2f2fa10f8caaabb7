"""What NVRTC makes of kernels, read from their PTX and the assembler's report. It needs no GPU."""

import re

import numpy as np
import pytest
from backends.cuda.kit import running
from support import load_module

import pkport as pk
from pkport.backends.cuda.nvrtc import compile_with_log

pytest.importorskip("cuda.bindings.nvrtc")


def compiled(launch):
    """The PTX, and the assembler's report."""
    cubin, log = compile_with_log(launch.source(pk.Cuda), "sm_90", "--ptxas-options=-v")
    return cubin[cubin.index(b".version") :].replace(b"\0", b"\n").decode("latin-1"), log


@pytest.mark.parametrize(
    ("dtype", "name", "instruction"),
    [
        ("f8", "add", "add.f64"),
        ("f4", "sub", "add.f32"),
        ("i8", "add", "add.u64"),
        ("i4", "min", "min.s32"),
        ("u8", "max", "max.u64"),
        ("u4", "xor", "xor.b32"),
    ],
)
def test_an_unused_atomic_stays_a_red_beside_fences(tmp_path, dtype, name, instruction):
    source = f"""
        @pk.workunit
        def scatter(i, acc, y, places, x):
            pk.atomic_fetch_{name}(y, [places[i]], x[i])
            acc += 1
    """
    arrays = {"y": np.zeros(8, dtype), "places": np.zeros(8, int), "x": np.zeros(8, dtype)}
    work = load_module(tmp_path, source).scatter
    text, _ = compiled(pk.prepare(pk.parallel_reduce, 8, work, **arrays))
    assert "membar" in text
    assert f"red.global.{instruction}" in text
    assert f"atom.global.{instruction}" not in text


@pytest.mark.parametrize("dtype", ["i4", "i8", "f8"])
def test_six_blocks_of_a_scan_fit_in_a_multiprocessors_registers(dtype):
    x, y = np.zeros((2, 8), dtype)
    _, log = compiled(pk.prepare(pk.parallel_scan, 8, running, y=y, x=x))
    assert int(re.search(r"Used (\d+) registers", log)[1]) <= 40
    assert " 0 bytes spill stores" in log
