"""Feeds a target with inputs, and mutates further those that get far or get a new message.

A target has `fresh(rng)`, `mutated(rng, case)`, and `attempt(case)`, which gives a launch or raises
`Refused`. Any other exception is a fault, and so is taking too long.
"""

import itertools
import math
import random
import re
import signal
import subprocess
import time
import traceback
from dataclasses import dataclass, field

import pkport as pk

SLOWEST = 15  # CPU seconds for one input
POOL = 400
COMPILED = 0.04  # of the accepted inputs


class Refused(Exception):
    """The input got a located error."""


@dataclass
class Tally:
    inputs: int = 0
    accepted: int = 0
    compiled: int = 0
    seconds: float = 0
    slowest: float = 0
    messages: set = field(default_factory=set)
    faults: dict = field(default_factory=dict)  # a report for each place that raised

    def __str__(self):
        return (
            f"{self.inputs} inputs in {self.seconds:.0f} CPU seconds, the slowest in "
            f"{self.slowest:.1f}: {self.accepted} accepted, {self.compiled} of them compiled; "
            f"{len(self.messages)} different errors; {len(self.faults)} faults"
        )


def check_syntax(rng, launch):
    if rng.random() < 0.1:
        launch.binary(pk.Cuda, arch="sm_90")
        return
    command = ["g++", "-std=c++17", "-march=native", "-w", "-fsyntax-only", "-x", "c++", "-"]
    done = subprocess.run(command, input=launch.source(), capture_output=True, text=True)
    assert not done.returncode, done.stderr[:1500]


def too_slow(*_):
    raise TimeoutError(f"over {SLOWEST} CPU seconds")


def report(error, case):
    """What tells one fault from another, and the whole story."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name != "too_slow"]
    key = type(error), frames[-1].filename, frames[-1].lineno
    story = "".join(traceback.format_list(frames[-5:]))
    return key, f"{'=' * 80}\n{case}\n{story}{type(error).__name__}: {str(error)[:1500]}"


def run(target, seed, *, seconds=math.inf, count=None, on_fault=lambda story: None):
    rng, tally, pool, start = random.Random(seed), Tally(), [], time.process_time()
    usual = signal.signal(signal.SIGPROF, too_slow)
    for _ in range(count) if count else itertools.count():
        is_fresh = not pool or rng.random() < 0.6
        case = target.fresh(rng) if is_fresh else target.mutated(rng, rng.choice(pool))
        began, is_kept = time.process_time(), False
        signal.setitimer(signal.ITIMER_PROF, SLOWEST)
        try:
            launch = target.attempt(case)
            tally.accepted += 1
            is_kept = len(str(case)) < 4000
            if rng.random() < COMPILED:
                tally.compiled += 1
                check_syntax(rng, launch)
        except Refused as error:
            message = re.sub(r"'[^']*'|\d+", "", str(error).partition("\n")[0])
            is_kept = message not in tally.messages and rng.random() < 0.3
            tally.messages.add(message)
        except Exception as error:
            key, story = report(error, case)
            if tally.faults.setdefault(key, story) is story:
                on_fault(story)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if is_kept:
            pool.insert(rng.randint(0, len(pool)), case)
            del pool[POOL:]
        tally.inputs += 1
        tally.slowest = max(tally.slowest, time.process_time() - began)
        tally.seconds = time.process_time() - start
        if tally.seconds > seconds:
            break
    signal.signal(signal.SIGPROF, usual)
    return tally
