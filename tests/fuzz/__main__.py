"""Fuzz for some CPU seconds: `python tests/fuzz kernels --seconds 300 --seed 1`."""

import argparse
import importlib
import resource
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)

MOST_MEMORY = 3 << 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("target", choices=["kernels", "operators"])
parser.add_argument("--seconds", type=float, default=60, help="of CPU time, less the compilers'")
parser.add_argument("--seed", default="0")
options = parser.parse_args()

resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
run = importlib.import_module("fuzz.campaign").run
target = importlib.import_module(f"fuzz.{options.target}")
tally = run(target, options.seed, seconds=options.seconds, on_fault=lambda x: print(x, flush=True))
print(tally)
sys.exit(bool(tally.faults))
