"""Workunits of any length, in the shapes that long kernels have."""

import textwrap

import numpy as np
from support import load_module

import pkport as pk

HELPERS = """
@pk.function
def damped(a, b):
    if a < 0:
        return b
    return 0.5 * a + b

@pk.classtype
class Pair:
    def __init__(self, a, b):
        self.a = a
        self.b = b

"""
# Lines that are repeated, with `#` counting up and `@` one behind.
SHAPES = {
    "straight line": "s = 0.5 * s + x[i]",
    "locals": "v# = v@ * 0.5 + s\ns = v# - s",
    "loads and stores": "y[i, #] = y[i, #] + x[i + #]",
    "chained stores": "s = 0.5 * s + y[i, #]\ny[i, #] = s",
    "ifs": "k# = i + #\nif x[k#] > s:\n    s = 0.5 * x[k#]",
    "checks": "k# = i + #\nassert k# < len(x)\ns += x[k#]",
    "early returns": "v# = x[i + #]\nif v# > 5:\n    return\ns += v#",
    "elifs": "elif i == #:\n    s = x[#]",
    "loops": "v# = 0.0\nfor j in range(n):\n    v# += x[j] * s\ns = 0.5 * v#",
    "loops of math": "for j in range(n):\n    y[i, j] = math.exp(x[j] * s)",
    "helper calls": "v# = damped(x[i + #], v@)\ns += v#",
    "lists": "xs# = [0, 0]\nxs#[i % 2] += s\ns = xs#[0] * 0.5 + 1",
    "structs": "p# = Pair(s, x[i])\nif p#.a > p#.b:\n    s = p#.b",
    "one long loop": "s = 0.5 * s + x[j + #]\ny[i, #] += s",
    "shift register": "v@ = v#",
    "scan": "k# = int(x[i + #])\ns += x[k#]",
    "team": "v# = pk.parallel_reduce(pk.TeamThreadRange(team, n), lambda j, t: t + x[j])\ns += v#",
}


def source(shape, lines):
    piece = SHAPES[shape]
    count = lines // (piece.count("\n") + 1) // (1 + (shape == "shift register"))
    numbers = range(1, count + 1)
    body = "\n".join(piece.replace("#", str(k)).replace("@", str(k - 1)) for k in numbers)
    start, end, leading = "s = v0 = x[i]", "y[i, 0] += s", "i"
    if shape == "elifs":
        body = f"if i == 0:\n    pass\n{body}"
    elif shape == "shift register":
        start += "".join(f"\nv{k} = x[0]" for k in numbers)
        body, end = f"{body}\nv{count} = x[i] + j", "y[i, 0] += v0"
    elif shape == "scan":
        leading, end = "i, acc, final", "acc += s\ny[i, 0] = acc"
    elif shape == "team":
        leading, start, end = "team", f"i = team.league_rank()\n{start}", "y[i, 0] = s"
    if shape in ("one long loop", "shift register"):
        body = "for j in range(n):\n" + textwrap.indent(body, "    ")
    body = textwrap.indent("\n".join([start, body, end]), "    ")
    return f"{HELPERS}@pk.workunit\ndef kernel({leading}, x, y, n):\n{body}\n"


def launch(folder, shape, lines):
    kernel = load_module(folder, source(shape, lines)).kernel
    x, y = np.linspace(-1, 1, lines + 8), np.zeros((4, lines + 8))
    policy = pk.TeamPolicy(pk.OpenMP, 4, 2) if shape == "team" else pk.RangePolicy(pk.OpenMP, 0, 4)
    dispatch = pk.parallel_scan if shape == "scan" else pk.parallel_for
    return pk.prepare(dispatch, policy, kernel, x=x, y=y, n=3)
