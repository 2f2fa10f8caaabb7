"""Classtypes and lists change in place, so a kernel must keep Python's aliases or refuse."""

import textwrap

import numpy as np
import pytest
from support import load_module

import pkport as pk

CLASSES = """
from typing import List

@pk.classtype
class V:
    def __init__(self, x: float, y: float = 0.5):
        self.x: float = x
        self.y: float = y
    def bump(self) -> None:
        self.x += 1
    def itself(self) -> "V":
        return self
    def __add__(self, other: "V") -> "V":
        return V(self.x + other.x, self.y + other.y)
    def __iter__(self):
        return iter((self.x, self.y))
    @property
    def norm(self):
        return self.x * self.x + self.y * self.y
    @norm.setter
    def norm(self, value):
        self.x = 2 * value

@pk.classtype
class Pair:
    def __init__(self, p: V, q: V):
        self.p: V = p
        self.q: V = q
    def renew(self):
        self.p = V(77)
        return 1

@pk.classtype
class InPlace(V):
    def __iadd__(self, other):
        self.x += other.x
        return self

@pk.classtype
class Heir(InPlace):
    pass

@pk.classtype
class Either:
    def __init__(self, i):
        if i % 2:
            self.k: float = 1
        else:
            self.k: float = 2.5

@pk.classtype
class Sometimes:
    k = 5
    def __init__(self, i):
        if i % 2:
            self.k = 1

@pk.classtype
class Early:
    k = 5
    def __init__(self, i):
        if i % 2:
            return
        self.k = 1

@pk.classtype
class Box:
    def __init__(self, item):
        self.item = item

@pk.function
def larger(a, b):
    if a.x > b.x:
        return a
    return b

@pk.function
def bump_both(a, b):
    a.bump()
    b.bump()

@pk.function
def first(a, b):
    return a.x

@pk.function
def fill(xs, value):
    for k in range(len(xs)):
        xs[k] = value + k
"""

WORKS = {
    "second name": "a = V(i); b = a; b.bump(); return a.x",
    "one argument twice": "a = V(i); bump_both(a, a); return a.x",
    "returned self": "a = V(i); a.itself().bump(); return a.norm",
    "field of a field": "a = V(i); p = Pair(a, a); p.p.bump(); p.q.y = 3; return a.x + a.y",
    "rebound name": "a = V(i); b = a; a = V(9); a.bump(); return b.x",
    "sum in a loop": "a = V(0)\nfor k in range(i):\n a += V(k)\n a.bump()\nreturn a.norm",
    "swap in a loop": "a, b = V(1), V(2)\nfor k in range(i):\n a, b = b, a + b\nreturn a.x",
    "changed in a branch": "a = V(i)\nif i % 2:\n a.bump()\nreturn a.x",
    "old value of a field": "a = V(i); x = a.x; a.bump(); return x * 10 + a.x",
    "inherited in-place operator": "a = Heir(i); b = a; a += V(1); return b.x",
    "replaced in a loop": "p = Pair(V(1), V(2))\nfor k in range(i):\n p.p.bump()\n p.p += p.q\n"
    "return p.p.x",
    "replaced field": "p = Pair(V(i), V(2)); p.renew(); p.p.bump(); return p.p.x",
    "int in a replaced float": "b = Box(Box(0.5)); b.item = Box(i); return b.item.item",
    "chosen and read": "return larger(V(i), V(2, 7)).y",
    "field set on both paths": "return Either(i).k",
    "loop over structs": "a, b = V(i), V(2)\nfor v in a, b, a:\n v.bump()\nreturn a.x * b.x",
    "list with two names": "xs = [1, 2]; ys = xs; ys[i % 2] = 7; return xs[0]",
    "chained list": "xs = ys = [1, 2]; ys[i % 2] = 7; return xs[0]",
    "list argument": "xs: List[float] = [0] * 3; fill(xs, i / 2); return xs[-1] + sum(xs)",
    "slice of a list": "xs = [1, 2, i]; ys = xs[1:]; ys[0] = 7; xs[2] = 9; return xs[1] + ys[1]",
    "list as a whole": "xs = [1, i, 3]; xs[0] = 4; return max(xs) + min(*xs) + (2 in xs)",
    "copy of a list": "xs = [1, i]; ys = xs[:]; xs[1] = 9; return ys[1] + xs[::-1][0]",
    "nested list": "m = [[1, 2], [3, i]]; row = m[i % 2]; row[0] = 9; return m[0][0] + m[1][1]",
    "new list each pass": "s = 0\nfor k in range(i):\n xs = [0, 1]\n xs[0] += k\n s += xs[0]\n"
    "return s",
    "swapped items": "xs = [1, i]; xs[0], xs[1] = xs[1], xs[0]; return xs[0] * 10 + xs[1]",
    "float into a list of ints": "xs = [0, 0]; xs[0] = i / 2; return xs[0]",
    "float64 in a list": "xs = [0.0]; xs[0] += np.float64(0.1); return xs[0] * np.float32(i)",
    "int beside a byte": "xs = [np.uint8(i), 200]; xs[1] += 200; return xs[1]",
    "property's setter": "a = V(1); a.norm = i; return a.x",
    "shadowing local": "u = 1\ndef f():\n t = 0\n for k in range(2):\n  if k:\n   t += u\n"
    "  u = i\n return t\nreturn f() * 10 + u",
    "closure": "s = 1\ndef f():\n nonlocal s\n s *= 2\n return s\n"
    "for k in range(i):\n s = s + f()\nreturn s + f() + s",
    "late binding": "f = lambda: k\nk = 0\nfor k in range(i):\n pass\nreturn f()",
}
MAY_BE_REFUSED = {
    "chosen and changed": "a, b = V(i), V(2); larger(a, b).bump(); return a.x * 10 + b.x",
    "conditional": "a, b = V(i), V(2); c = a if i % 2 else b; a.bump(); return c.x",
    "conditional target": "a, b = V(i), V(2); (a if i % 2 else b).bump(); return a.x",
    "picked": "a, b = V(i), V(2); c = (a, b)[i % 2]; a.bump(); return c.x",
    "alias from a branch": "a, b = V(i), V(2)\nif i % 2:\n b = a\na.bump()\nreturn b.x",
    "alias from the last pass": "a, b, s = V(1), V(2), 0.0\nfor k in range(i):\n a.bump()\n"
    " s += b.x\n if k % 2:\n  b = a\nreturn s",
    "changed through the last pass": "a, b = V(1), V(2)\nfor k in range(i):\n b.bump()\n"
    " if k % 2:\n  b = a\nreturn a.x",
    "field from the last pass": "a, p, s = V(1), Pair(V(2), V(3)), np.float64(0)\n"
    "for k in range(i):\n a.bump()\n s = p.p.x\n p.p = a\nreturn s",
    "swapped fields": "p = Pair(V(i), V(9)); p.p, p.q = p.q, p.p; return p.p.x * 10 + p.q.x",
    "one struct in two fields": "p = Pair(V(i), V(9)); p.p = p.q = V(3); p.p.bump(); return p.q.x",
    "float in a replaced int": "b = Box(Box(1)); b.item = Box(i / 2); return b.item.item",
    "other list in a replaced field": "xs = [1, 2]; ys = [3, i]; b = Box(Box(xs))\n"
    "b.item = Box(ys); return b.item.item[1]",
    "replaced while named": "p = Pair(V(i), V(9)); a = p.p; p.renew(); return a.x",
    "replaced while passed": "p = Pair(V(i), V(9)); return first(p.p, p.renew())",
    "replaced in a copy": "p = Pair(V(i), V(9)); q = Pair(p.p, V(1)); p.renew(); return q.p.x",
    "replaced under a loop": "p, s = Pair(V(i), V(9)), 0.0\nfor v in p.q, p.p:\n s += v.x\n"
    " v = V(0)\n p.renew()\nreturn s",
    "field set on one path": "return Sometimes(i).k",
    "field set after a return": "return Early(i).k",
    "field added later": "a = Sometimes(0)\nfor k in range(i):\n a.k = k\nreturn a.k",
    "named in a conditional": "t = V(0); c = (t := V(1)) if i else V(2); c.bump(); return t.x",
    "rebound while passed": "a = V(0)\ndef f():\n nonlocal a\n if i > 9:\n  a = V(1)\n a.bump()\n"
    "return first(a, f())",
    "rebound under a loop": "a = V(0)\nfor v in V(0), a:\n if i > 9:\n  a = V(1)\n v.bump()\n"
    "return a.x",
    "repeated row": "m = [[0] * 2] * 2; m[0][0] = i; return m[1][0]",
    "list from the last pass": "s = 0\nfor k in range(i):\n xs = [k]\n if k:\n  s += old[0]\n"
    " old = xs\nreturn s",
    "moving slice of a list": "xs = [1, 2, 3]; ys = xs[i % 2 :]; xs[2] = 9; return ys[-1]",
    "slice of rows": "m = [[1], [2]]; n = m[1:]; n[0][0] = i; return m[1][0]",
    "list in a tuple": "t = ([1, 2], 3); a, b = t; c, d = t; a[0] = i; return c[0]",
}


def compare(folder, bodies):
    source = CLASSES
    for k, body in enumerate(bodies.values()):
        source += f"\n@pk.function\ndef case{k}(i):\n{textwrap.indent(body, ' ')}\n"
    source += "\n@pk.workunit\ndef work(i, out):\n"
    source += "".join(f" out[{k}, i] = case{k}(i)\n" for k in range(len(bodies)))
    module = load_module(folder, source)
    found, expected = np.zeros((2, len(bodies), 6))
    for i in range(6):
        module.work(i, expected)
    pk.parallel_for(6, module.work, out=found)
    return [dict(zip(bodies, each.tolist(), strict=True)) for each in (found, expected)]


def test_aliases_are_pythons(space, tmp_path):
    found, expected = compare(tmp_path, WORKS)
    assert found == expected


@pytest.mark.parametrize("name", MAY_BE_REFUSED)
def test_an_alias_that_depends_on_the_path_is_pythons_or_is_refused(space, tmp_path, name):
    try:
        found, expected = compare(tmp_path, {name: MAY_BE_REFUSED[name]})
    except pk.TranslationError as error:
        assert "generated_" in str(error)
    else:
        assert found == expected
