import os
import shutil
import tempfile

import pytest
import sanitizers

# Settings are read at import, so the tests' own cache must be chosen first.
if "PKPORT_CACHE_DIR" not in os.environ:
    os.environ["PKPORT_CACHE_DIR"] = OWN_CACHE = tempfile.mkdtemp(prefix="pkport-tests-")
else:
    OWN_CACHE = None
# Never the user's: their tuned schedules would change what the tests run, and be overwritten.
os.environ["PKPORT_DATA_DIR"] = OWN_DATA = tempfile.mkdtemp(prefix="pkport-tests-data-")

import pkport as pk
from pkport import cgroups
from pkport.config import settings
from pkport.graph.segments import SegmentPlan, compile_ahead
from pkport.runtime import pickles, store
from pkport.views import small, storage

pytest.register_assert_rewrite("support")
if sanitizers.ACTIVE:
    sanitizers.fence_views(storage)

# Removed, so that the runs of pytest that some tests start do not write it.
SKIPS_FILE = os.environ.pop("PKPORT_TEST_SKIPS", None)
CHOSEN = [pk.get_default_space()] if os.environ.get("PKPORT_SPACE") else None
SPACES = CHOSEN or [pk.OpenMP, pk.Serial, pk.Debug]
# For each marker, the kinds of device on which its tests run.
NEEDS = dict.fromkeys(("gpu", "two_gpus"), ("cuda", "opencl"))
NEEDS |= {"simulated": ("cuda",), "cuda": ("cuda",), "opencl": ("opencl",), "host": ("cpu",)}


def pytest_collection_modifyitems(config, items):
    kind = CHOSEN[0].kind if CHOSEN else "cpu"
    unmet = {mark for mark, kinds in NEEDS.items() if kind not in kinds}
    left_out = {item for item in items if unmet & {mark.name for mark in item.iter_markers()}}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return cgroups.within_quota(pk._core.usable_cores())


def pytest_terminal_summary(terminalreporter):
    """.ci/run learns from this file which tests were skipped, and why."""
    if SKIPS_FILE:
        with open(SKIPS_FILE, "w") as file:
            for report in terminalreporter.stats.get("skipped", []):
                print(report.nodeid, " ".join(report.longrepr[2].split()), sep="\t", file=file)


def pytest_unconfigure():
    shutil.rmtree(OWN_DATA, ignore_errors=True)
    if OWN_CACHE:
        shutil.rmtree(OWN_CACHE, ignore_errors=True)


@pytest.fixture(autouse=True)
def restore_settings():
    space, threads = pk.get_default_space(), pk.get_num_threads()
    yield
    pk.fence()  # a fault belongs to the test that caused it
    pk.set_default_space(space)
    pk.set_num_threads(threads)
    pk._core.forget_plans()  # unused ones would delay the next test's


@pytest.fixture(autouse=True)
def no_cached_passes_under_patches(request):
    """The cache cannot tell a patched compiler from the real one."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setattr(pickles, "installation", lambda: None)


def space_fixture(*excluded):
    """A fixture that makes each chosen space, but for `excluded`, the default in turn."""

    @pytest.fixture(params=[s for s in SPACES if s not in excluded], ids=lambda s: s.name)
    def fixture(request):
        pk.set_default_space(request.param)
        return request.param

    return fixture


space = space_fixture()
compiled_space = space_fixture(pk.Debug)
parallel_space = space_fixture(pk.Debug, pk.Serial)


@pytest.fixture
def data_dir(tmp_path, monkeypatch):
    """An empty data folder for this test and its child processes."""
    folder = tmp_path / "data"
    monkeypatch.setenv("PKPORT_DATA_DIR", str(folder))
    monkeypatch.setattr(store, "settings", settings._replace(data_dir=folder))
    pk._core.forget_stored_schedules()
    yield folder
    pk._core.forget_stored_schedules()


@pytest.fixture
def always_compile():
    """As PKPORT_ALWAYS_COMPILE=1."""
    usual = small.limit
    small.set_limit(0)
    yield
    small.set_limit(usual)


@pytest.fixture(params=["numpy", "compiled"])
def either_path(request):
    """Both paths of a small host array."""
    if request.param == "compiled":
        request.getfixturevalue("always_compile")


@pytest.fixture
def plans():
    """The plans that fused functions and Tensors make during the test."""
    made = []
    pk._core.set_planner(
        lambda *segment: made.append(SegmentPlan(*segment)) or made[-1], compile_ahead
    )
    yield made
    pk._core.set_planner(SegmentPlan, compile_ahead)
