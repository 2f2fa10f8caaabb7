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


@pk.workunit
def sparse_row(i, y, starts, columns, data, x):
    total = 0.0
    for k in range(starts[i], starts[i + 1]):
        total += data[k] * x[columns[k]]
    y[i] = total


def test_a_sparse_row_gathers_four_elements_with_no_branch_between():
    starts, columns = np.zeros((2, 9), np.int32)
    y, data, x = np.zeros((3, 8))
    arrays = {"y": y, "starts": starts, "columns": columns, "data": data, "x": x}
    text, log = compiled(pk.prepare(pk.parallel_for, 8, sparse_row, **arrays))
    blocks = re.split(r"\bbra\b.*|\$L\w+:", text)
    products = [block for block in blocks if block.count("mul.rn.f64") == 4]
    assert [len(re.findall(r"st\.shared", block)) for block in products] == [4, 0]
    assert all(len(re.findall(r"ld\.global\.nc\.[bf]64", block)) >= 4 for block in products)
    # The warp's lanes take neighbouring columns, so that a lane's own lie 32 apart.
    assert re.search(r"ld\.global\.nc\.[bu]32\s+%r\d+, \[%rd\d+\+384\]", text)
    assert " 0 bytes spill stores" in log
