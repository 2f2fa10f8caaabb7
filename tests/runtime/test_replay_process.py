"""Replays, and the process around them: Ctrl-C, forks, other threads and the exit."""

import signal
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import finish, run_script, start_script

import pkport as pk
from pkport.parallel.replay import Replay

SPACE = "OpenMP" if pk.get_default_space().is_host else pk.get_default_space().name
KINDS = pytest.mark.parametrize("persistent", [False, True] if SPACE == "Cuda" else [False])
PATIENCE = 20  # far more than an interrupt takes, and far less than the work would

START = """
import os, signal, time
from pkport.parallel.replay import Replay

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

@pk.workunit
def count(i, x, limit, spins):
    x[i] += 1
    assert x[i] < limit, "too high"
    while i == 5 and spins[0]:
        pass

x, spins = pk.zeros((64,)), pk.View([1], pk.int64)

def counter(limit=1e300, persistent=False):
    launch = pk.prepare(pk.parallel_for, 64, count, x=x, limit=limit, spins=spins)
    return Replay([launch], persistent)
"""


def start(folder, script, space=SPACE):
    return start_script(folder, START + textwrap.dedent(script), PKPORT_SPACE=space)


def interrupt_when_ready(process):
    assert process.stdout.readline() == "ready\n"
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)


@KINDS
def test_ctrl_c_stops_a_run_and_the_replay_works_afterwards(tmp_path, persistent):
    script = f"""
        replay = counter(persistent={persistent})
        for spin, wait in (0, None), (0, replay.wait), (2**62, None), (2**62, pk.fence):
            spins.fill(spin)
            try:
                print("ready", flush=True)
                replay.run(iter=2**62, non_blocking=bool(wait))
                wait()
            except KeyboardInterrupt:
                x.fill(0), spins.fill(0)
                replay.run(iter=3)
                print(x.to_numpy().sum(), flush=True)
        """
    process = start(tmp_path, script)
    try:
        for _ in range(4):
            interrupt_when_ready(process)
            assert process.stdout.readline() == "192.0\n"
    finally:
        assert finish(process) == ""


def test_the_fault_of_a_dropped_replay_fails_the_program(tmp_path):
    process = start(tmp_path, "counter(20).run(iter=2**62, non_blocking=True)")
    try:
        _, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 1
    assert "AssertionError: too high" in errors


@pytest.mark.skipif(SPACE == "OpenCL", reason="a run returns once its last launch is queued")
def test_ctrl_c_ends_a_program_that_has_a_run_in_the_background(tmp_path):
    script = """
        counter().run(iter=2**62, non_blocking=True)
        print("ready", flush=True)
        time.sleep(1000)
        """
    process = start(tmp_path, script)
    try:
        interrupt_when_ready(process)
        _, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert "KeyboardInterrupt" in errors


@pytest.mark.skipif(SPACE != "OpenMP", reason="a forked child has no GPU")
def test_a_forked_child_can_use_a_replay_and_learns_of_a_run_that_it_missed(tmp_path):
    script = """
        def in_child():
            if pid := os.fork():
                return os.waitpid(pid, 0)
            pk.fence()
            try:
                replay.wait()
            except RuntimeError as error:
                print("forked during a run" in str(error))
            x.fill(0), spins.fill(0)
            replay.run(iter=2)
            replay.run(iter=3, non_blocking=True)
            replay.wait()
            print(x.to_numpy().sum(), flush=True)
            os._exit(0)

        pk.set_num_threads(3)
        replay = counter(1e15)
        replay.run()
        in_child()
        replay.run(iter=2**62, non_blocking=True)
        in_child()
        os._exit(0)
        """
    output = run_script(tmp_path, START + textwrap.dedent(script), PKPORT_SPACE="OpenMP")
    assert output.split() == ["320.0", "True", "320.0"]


@pk.workunit
def count(i, x):
    x[i] += 1


def test_threads_take_turns_with_one_replay(parallel_space):
    x = pk.zeros((600 if not parallel_space.is_host else 60_000,))
    replay = Replay([pk.prepare(pk.parallel_for, len(x), count, x=x)])
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda k: replay.run(iter=5, non_blocking=k % 2), range(12)))
    replay.wait()
    np.testing.assert_array_equal(x.to_numpy(), 60)
