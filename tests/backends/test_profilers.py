"""NVIDIA's own NVTX code loads a listener, as it would load Nsight's."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support import run_script


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    pytest.importorskip("nvtx")
    if not (compiler := shutil.which("c++")):
        pytest.skip("there is no c++ to build the listener")
    library = tmp_path_factory.mktemp("nvtx") / "listener.so"
    source = Path(__file__).with_name("nvtx_listener.cpp")
    subprocess.run([compiler, "-shared", "-fPIC", source, "-o", library], check=True)
    return {"NVTX_INJECTION64_PATH": library, "PYTHONUNBUFFERED": 1}


SPEAKING = """
    from pkport.parallel.replay import Replay

    @pk.workunit
    def speak(i, x):
        print("runs", x[i])

    x = pk.View([1])
    with Replay([pk.prepare(pk.parallel_for, "again", 1, speak, x=x)]) as replay:
        pk.parallel_for(1, speak, x=x)
        pk.fence()
        print("warm")
"""


def after_warming(output):
    return [line.strip() for line in output.partition("warm\n")[2].splitlines()]


def test_ranges_cover_launches_and_nest(listening, tmp_path):
    script = f"""{SPEAKING}
        with pk.region("step"):
            with pk.region("é\\0\\udc80"):
                pk.parallel_for("labelled", 1, speak, x=x)
            pk.parallel_for(pk.RangePolicy(pk.Debug, 0, 1), speak, x=x)
            try:
                pk.parallel_for("refused", 1, speak)
            except TypeError:
                replay.run()
    """
    assert after_warming(run_script(tmp_path, script, PKPORT_SPACE="OpenMP", **listening)) == [
        *("push step", r"push é\x00\udc80", "push labelled", "runs 0.0", "pop", "pop"),
        *("push speak", "runs 0.0", "pop", "push refused", "pop"),
        *("push replay: again", "runs 0.0", "pop", "pop"),
    ]


@pytest.mark.gpu
def test_ranges_do_not_make_a_gpu_wait(listening, tmp_path):
    script = f"""{SPEAKING}
        with pk.region("step"):
            pk.parallel_for(1, speak, x=x)
            replay.run(non_blocking=True)
        print("not yet")
    """
    # What a kernel prints is delivered by the first wait.
    assert after_warming(run_script(tmp_path, script, **listening)) == [
        *("push step", "push speak", "pop", "push replay: again", "pop", "pop"),
        *("not yet", "runs 0.0", "runs 0.0"),
    ]


def test_with_no_tool_nvtx_is_not_loaded_and_nothing_observes(tmp_path):
    script = "import sys; print('nvtx' in sys.modules, pk.runtime.profiling.is_observed)"
    assert run_script(tmp_path, script, NVTX_INJECTION64_PATH=None) == "False False\n"
