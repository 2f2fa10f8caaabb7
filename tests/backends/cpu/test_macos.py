"""What Linux can show of macOS: code compiles and links for it, and needs nothing of Linux's."""

import json
import os
import platform
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it simulates macOS on Linux")

CPU_TYPES = {"arm64": 0x0100000C, "x86_64": 0x01000007}
# From <mach-o/loader.h>.
MAGIC, DYLIB, NO_UNDEFINED, WEAK_DEFINES = 0xFEEDFACF, 6, 0x1, 0x8000
LOAD_DYLIB, CODE_SIGNATURE = 0xC, 0x1D

KERNELS = """
import pkport as pk
from pkport.ir.primitives.table import FUNCTIONS

@pk.workunit
def stencil(i, j, new, old):
    new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])

@pk.workunit
def branchy(i, acc, x, places, counts):
    if x[places[i]] > 0.5:
        acc += np.sqrt(x[i]) + pk.cyl_bessel_j0(np.float32(x[i])) + pk.cyl_bessel_j1(x[i])
        pk.atomic_add(counts, [places[i] % 4], 1.0)

@pk.workunit
def running(i, acc, last, x, out):
    acc += x[i]
    if last:
        out[i] = acc

@pk.workunit
def rows(team, a, out):
    def add(j, acc):
        acc += a[team.league_rank(), j]
    out[team.league_rank()] = pk.parallel_reduce(pk.TeamThreadRange(team, a.shape[1]), add)

grid, x, places = np.arange(1600.0).reshape(40, 40), np.linspace(0, 1, 100), np.arange(100)[::-1]
new, counts, sums, totals = np.zeros((40, 40)), np.zeros(4), np.zeros(100), np.zeros(40)
launches = [
    pk.prepare(pk.parallel_for, pk.MDRangePolicy([1, 1], [39, 39]), stencil, new=new, old=grid),
    pk.prepare(pk.parallel_reduce, 100, branchy, x=x, places=places, counts=counts),
    pk.prepare(pk.parallel_scan, 100, running, x=x, out=sums),
    pk.prepare(pk.parallel_for, pk.TeamPolicy(40, pk.AUTO), rows, a=grid, out=totals),
]
"""

# A kernel for each dtype calls every function that takes it, so that any routine which libSystem
# lacks fails the link.
CROSS_COMPILE = """
for dtype in pk.float32, pk.float64, pk.complex64, pk.complex128, pk.int8, pk.int64, pk.uint64:
    calls = [
        f"pk.{name}({', '.join(f'x[{k}, i]' for k in range(row.arity))})"
        for name, row in FUNCTIONS.items()
        if row.takes(dtype)
    ]
    stores = "".join(f"    out[{k}, i] = {call}\\n" for k, call in enumerate(calls))
    Path(f"{dtype.name}.py").write_text(
        f"import pkport as pk\\n@pk.workunit\\ndef every(i, x, out):\\n{stores}"
    )
    arrays = {"x": np.ones((3, 64), dtype.dtype), "out": np.ones((len(calls), 64), dtype.dtype)}
    importlib.invalidate_caches()
    every = importlib.import_module(dtype.name).every
    launches.append(pk.prepare(pk.parallel_for, 64, every, **arrays))

for number, launch in enumerate(launches):
    Path(f"{number}.dylib").write_bytes(launch.binary())
print(launches[0].loop_tree())
"""

RUN = """
results = [launch() for launch in launches]
assert (new[1:-1, 1:-1] == grid[1:-1, 1:-1]).all() and (totals == grid.sum(1)).all()
assert np.allclose(sums, x.cumsum()) and counts.sum() == 50
terms = (np.sqrt(v) + pk.cyl_bessel_j0(np.float32(v)) + pk.cyl_bessel_j1(v) for v in x[:50])
assert np.isclose(results[1], sum(terms), rtol=1e-13)
large = np.linspace(0, 1, 2**19)
assert np.allclose(np.asarray(pk.exp(pk.asarray(large))), np.exp(large), rtol=1e-14)
assert "_ZGV" not in launches[1].source()
"""


@pytest.fixture
def on_macos(tmp_path):
    """Runs a script in a process that simulates macOS from before it imports pkport."""

    def run(machine, script, **environment):
        (path := tmp_path / "script.py").write_text(
            "import importlib, sys\nfrom pathlib import Path\nimport numpy as np\n"
            f"sys.path.append({str(ROOT / 'tests')!r})\n"
            f"import simulated_macos\nsimulated_macos.simulate({machine!r})\n{script}"
        )
        own = {"PKPORT_SPACE": "OpenMP", "PKPORT_CACHE_DIR": str(tmp_path / "cache")}
        variables = {**os.environ, "PKPORT_CPU": "", "OMP_NUM_THREADS": "", **own, **environment}
        done = subprocess.run(
            [sys.executable, path], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def load_commands(image):
    """Those of a 64-bit Mach-O file, as pairs of a type and its bytes."""
    offset = 32
    for _ in range(struct.unpack_from("<I", image, 16)[0]):
        kind, size = struct.unpack_from("<II", image, offset)
        yield kind, image[offset : offset + size]
        offset += size


@pytest.mark.parametrize("machine", CPU_TYPES)
def test_kernels_compile_and_link_against_libsystem_alone(on_macos, tmp_path, machine):
    pytest.importorskip("ziglang")
    level = {"x86_64": "x86-64-v3", "arm64": ""}[machine]
    tree = on_macos(machine, KERNELS + CROSS_COMPILE, PKPORT_CXX="ziglang", PKPORT_CPU=level)
    assert f"{4 if level else 2} lanes" in tree
    images = [path.read_bytes() for path in tmp_path.glob("*.dylib")]
    assert len(images) == 11
    for image in images:
        magic, cpu_type, _, file_type, _, _, flags = struct.unpack_from("<7I", image)
        assert (magic, cpu_type, file_type) == (MAGIC, CPU_TYPES[machine], DYLIB)
        # The loader would give all kernels the first one's copy of a weak definition.
        assert flags & (NO_UNDEFINED | WEAK_DEFINES) == NO_UNDEFINED
        commands = list(load_commands(image))
        linked = [body[24:].rstrip(b"\0") for kind, body in commands if kind == LOAD_DYLIB]
        assert linked == [b"/usr/lib/libSystem.B.dylib"] and b"\0_pk_run\0" in image
        assert machine != "arm64" or CODE_SIGNATURE in dict(commands)  # or it would not load
    assert {path.suffix for path in (tmp_path / "cache").rglob("*.*")} == {".kernel"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs an Intel Mac's kernels")
@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
def test_launches_need_nothing_that_only_linux_has(on_macos, tmp_path):
    (tmp_path / "libSystem.so").write_text("INPUT(libm.so.6 libc.so.6)")
    on_macos("x86_64", KERNELS + RUN, PKPORT_CXX="g++", LIBRARY_PATH=str(tmp_path))


@pytest.mark.parametrize(
    ("machine", "name", "megabytes", "vector_bytes"),
    [("arm64", "Apple M2", 16, 16), ("x86_64", "i7-8700B", 12, 32)],
)
def test_the_processor_is_described_by_sysctl(on_macos, machine, name, megabytes, vector_bytes):
    script = (
        "import json\nfrom pkport.backends.cpu import processor\n"
        "print(json.dumps([*processor.describe(2)[:2], processor.this_cpu().target.vector_bytes]))"
    )
    model, *sizes = json.loads(on_macos(machine, script))
    assert name in model and sizes == [megabytes * 2**20, vector_bytes]


def test_a_rank_takes_its_share_of_the_cores(on_macos):
    script = "import os\nos.cpu_count = lambda: 64\nimport pkport\nprint(pkport.get_num_threads())"
    rank = {"OMPI_COMM_WORLD_LOCAL_RANK": "0", "OMPI_COMM_WORLD_LOCAL_SIZE": "64"}
    assert on_macos("arm64", script, **rank) == "1\n"


def test_the_profile_command_starts_its_script(on_macos, tmp_path):
    (tmp_path / "app.py").write_text("print('started')")
    script = "from pkport.cli.main import main\nsys.argv[1:] = ['profile', 'app.py']\nmain()"
    assert "started" in on_macos("arm64", script)


@pytest.mark.skipif(not shutil.which("g++"), reason="it borrows the omp.h of g++")
@pytest.mark.parametrize("architecture", ["aarch64", "x86_64"])
def test_the_core_compiles_against_the_headers_of_macos(tmp_path, architecture):
    zig = Path(pytest.importorskip("ziglang").__file__).with_name("zig")
    pybind11 = pytest.importorskip("pybind11")
    omp = subprocess.check_output(["g++", "-print-file-name=include/omp.h"], text=True).strip()
    # clang does not know this attribute with an argument.
    (tmp_path / "omp.h").write_text(re.sub(r"__malloc__ \(\w+\),", "", Path(omp).read_text()))
    sources = re.findall(r"bindings/\S+\.cpp", (ROOT / "CMakeLists.txt").read_text())
    (tmp_path / "core.cpp").write_text("".join(f'#include "{ROOT / path}"\n' for path in sources))
    includes = tmp_path, pybind11.get_include(), sysconfig.get_path("include")
    command = [
        *(zig, "c++", "-target", f"{architecture}-macos", "-std=c++17", "-Xclang", "-fopenmp"),
        *("-Wall", "-Wextra", "-Werror", "-Wno-nullability-completeness", "-g0"),
        *(f"-isystem{folder}" for folder in includes),
        *("-fno-sanitize=all", "-c", "core.cpp", "-o", "core.o"),
    ]
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(tmp_path))
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | caches, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert b"\0_PyInit__core\0" in (tmp_path / "core.o").read_bytes()
