"""Ctrl-C stops a launch or a compile, and pkport works afterwards."""

import shutil
import signal
import time

import pytest
from support import finish, start_script

# Far more than an interrupt takes, and far less than the work would.
PATIENCE = 20

SCRIPT = """
import signal

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

@pk.workunit
def add(i, acc):
    acc += i

@pk.workunit
def work(i, {parameters}, x, n):
    {body}

def launch(items, n):
    pk.{dispatch}(items, work, x=np.ones(1), n=n)

launch(1, 0)
try:
    print("ready", flush=True)
    launch({items}, 2**62)
except KeyboardInterrupt:
    print("interrupted", pk.parallel_reduce(100_000, add))
"""
CASES = {
    "many items": ("acc", "acc += math.sin(i)", 2**60),
    "many cheap items": ("acc", "acc += x[0]", 2**60),
    "an endless while": ("acc", "while n > 0: acc += 1", 1),
    "an empty endless while": ("acc", "while n > 0: pass", 100),
    "only the last item is endless": ("acc", "while n > 0 and i == 99_999: acc += 1", 100_000),
    "a long inner loop": ("acc", "for k in range(n): acc += math.sin(k)", 100),
    "a scan": ("acc, final", "acc += math.sin(i)", 2**60),
}


def interrupt(process):
    """The rest of the script's output."""
    process.send_signal(signal.SIGINT)
    try:
        process.wait(PATIENCE)
    finally:
        process.kill()
    return finish(process)


@pytest.mark.parametrize(
    ("host", "case"),
    [
        *(("OpenMP", case) for case in CASES),
        ("Serial", "many items"),
        ("Serial", "an endless while"),
    ],
)
def test_ctrl_c_stops_a_launch(tmp_path, host, case):
    parameters, body, items = CASES[case]
    dispatch = "parallel_scan" if "final" in parameters else "parallel_reduce"
    script = SCRIPT.format(parameters=parameters, body=body, items=items, dispatch=dispatch)
    process = start_script(tmp_path, script, PKPORT_SPACE=host, OMP_NUM_THREADS=2)
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.2)
    assert interrupt(process) == "interrupted 4999950000\n"


def test_ctrl_c_stops_a_compile(tmp_path):
    real, stuck = shutil.which("g++") or shutil.which("clang++"), tmp_path / "stuck"
    slow_once = tmp_path / "cxx"
    slow_once.write_text(f'#!/bin/sh\nmkdir "{stuck}" && sleep 100\nexec "{real}" "$@"\n')
    slow_once.chmod(0o700)
    script = """
        import signal

        signal.signal(signal.SIGINT, signal.default_int_handler)

        @pk.workunit
        def add(i, acc):
            acc += i

        try:
            pk.parallel_reduce(4, add)
        except KeyboardInterrupt:
            print("interrupted", pk.parallel_reduce(4, add))
        """
    process = start_script(tmp_path, script, PKPORT_SPACE="OpenMP", PKPORT_CXX=slow_once)
    while not stuck.exists() and process.poll() is None:
        time.sleep(0.05)
    assert interrupt(process) == "interrupted 6\n"
