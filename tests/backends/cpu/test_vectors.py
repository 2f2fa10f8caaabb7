"""Vector code, under each compiler and instruction set. A stray access kills the subprocess."""

import importlib.util
import shutil
from pathlib import Path

import pytest
from support import run_script

FEATURES = {"native": "", "x86-64-v3": "avx2", "x86-64-v2": "sse4_2"}
PRELUDE = """
import re

from pkport.backends.cpu.vectorize import vectorize_and_jam

vectorize_and_jam.vectorizing_pays = lambda *_: True
pk.set_num_threads(1)


def run_in_lanes(count, kernel, **arguments):
    launch = pk.prepare(pk.parallel_for, count, kernel, **arguments)
    assert re.search(r"\\d lanes", launch.loop_tree())
    launch()
"""

GUARD_PAGES = """
import ctypes
import mmap

PAGE = mmap.PAGESIZE


def fenced(dtype):
    memory = np.frombuffer(mmap.mmap(-1, 3 * PAGE), np.uint8)
    for offset in 0, 2 * PAGE:
        address = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
    return memory[PAGE : 2 * PAGE].view(dtype)


@pk.function
def move(k, x, y, z):
    if 0 <= k < len(y):
        y[k] = 1
    if 0 <= k < len(x) and k < len(y):
        y[k] += x[k]
    far = 3 * k
    if 0 <= far < len(x) and far < len(z):
        z[far] = x[far]


@pk.workunit
def move_all(i, x1, y1, z1, x4, y4, z4, x8, y8, z8):
    move(i - 3, x1, y1, z1)
    move(i - 3, x4, y4, z4)
    move(i - 3, x8, y8, z8)


arrays = {}
for dtype in np.int8, np.float32, np.float64:
    size = np.dtype(dtype).itemsize
    arrays |= {f"{name}{size}": fenced(dtype) for name in "xyz"}
    arrays[f"x{size}"][:] = 5
# Vectors hang over both ends of every array.
with pk.profile() as profile:
    run_in_lanes(PAGE + 32, move_all, **arrays)
assert profile.compiles <= 1, "the guard failed, so the scalar checked code ran"
print(all((arrays[f"y{k}"] == 6).all() and (arrays[f"z{k}"][::3] == 5).all() for k in (1, 4, 8)))
"""

GROUPS = """
@pk.workunit
def product(i, j, c, a, b, counts):
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[k, j]
    c[i, j] = total
    pk.atomic_add(counts, [j % 2], 1)


@pk.workunit
def transpose(i, j, out, a):
    out[i, j] = a[j, i]


out = fenced(np.float64)[-13 * 13 :].reshape(13, 13)
# The last group of each row hangs over its end, and the last row ends at a fence.
a, b, c = (fenced(np.float32)[-13 * 13 :].reshape(13, 13) for _ in range(3))
a[:], b[:], counts = np.arange(13), np.arange(13), np.zeros(2, int)
square = pk.MDRangePolicy([0, 0], [13, 13])
launch = pk.prepare(pk.parallel_for, square, product, c=c, a=a, b=b, counts=counts)
launch.with_schedule(pk.Schedule(jam=[2, 2], pack=["b"], bins="always"))()
launch = pk.prepare(pk.parallel_for, square, transpose, out=out, a=c)
launch.with_schedule(pk.Schedule(stream="always"))()
print((out.T == a @ b).all() and counts.tolist() == [91, 78])
"""

SAME_BITS = """
@pk.function
def formula(x):
    return np.exp(x) * np.sin(x) + np.log(abs(x)) + abs(x) ** x + np.floor(x) * np.sqrt(x * x)


@pk.workunit
def apply(i, single, double, shift):
    single[i - shift] = formula(single[i - shift])
    double[i - shift] = formula(double[i - shift])


def results(*launches):
    double = np.random.default_rng(0).normal(0, 3, 256)
    single = double.astype(np.float32)
    for begin, end, shift in launches:
        run_in_lanes(pk.RangePolicy(begin, end), apply, single=single, double=double, shift=shift)
    return single.tobytes() + double.tobytes()


in_vectors = results((0, 256, 0))
in_tails = results(*((i, i + 1, 0) for i in range(256)))
checked = results((0, 256, 256))
print(in_vectors == in_tails == checked)
"""

NEIGHBOURS = """
import os


@pk.workunit
def pull(i, force, picked, x, near, mass):
    count = 0
    for k in range(near.shape[1]):
        j = near[i, k]
        if x[j, 0] < x[j, 1] + x[j, 2]:
            force[i] += np.sqrt(x[j, 0]) / mass[j & 1]
            picked[i, count] = j
            count += 1


# The last vector of the list, the last row and the table all end at a fence.
x, mass = fenced(np.float64)[-3 * 9 :].reshape(9, 3), fenced(np.float64)[-2:]
near, picked = fenced(np.int32)[-21:].reshape(1, 21), np.zeros((1, 21), np.int32)
x[:], mass[:], near[:], force = [4, 1, 1], 2, np.arange(21) % 9, np.zeros(1)
x[::2, 2] = 9
launch = pk.prepare(pk.parallel_for, 1, pull, force=force, picked=picked, x=x, near=near, mass=mass)
launch = launch.with_schedule(pk.Schedule(width=1))
assert "terms" in launch.loop_tree() or "v2" in os.environ["PKPORT_CPU"]
launch()
print(force[0] == 12 and picked[0, :12].tolist() == near[near % 2 == 0].tolist())
"""

GENERATED = """
import sys

sys.path.insert(0, {tests!r})
from kernel_generator import write_program
from test_generated_kernels import compare_with_python

print(bool(re.search(r"\\d lanes", compare_with_python(write_program(2, 3), 0, "."))))
"""


@pytest.mark.parametrize("cpu", FEATURES)
@pytest.mark.parametrize("compiler", ["g++", "clang++", "ziglang"])
def test_vector_code_stays_in_bounds_and_gives_the_bits_of_scalar_code(compiler, cpu, tmp_path):
    if not (shutil.which(compiler) or importlib.util.find_spec(compiler)):
        pytest.skip(f"{compiler} is not installed")
    if FEATURES[cpu] not in Path("/proc/cpuinfo").read_text():
        pytest.skip(f"this processor cannot run {cpu}")
    generated = GENERATED.format(tests=str(Path(__file__).parents[2]))
    output = run_script(
        tmp_path,
        PRELUDE + GUARD_PAGES + GROUPS + SAME_BITS + NEIGHBOURS + generated,
        PKPORT_CXX=compiler,
        PKPORT_CPU=cpu,
        PKPORT_SPACE="OpenMP",
    )
    assert output.split() == ["True"] * 5
