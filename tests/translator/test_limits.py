"""What is past a limit is refused with its line, and what is just within one runs."""

import sys
import textwrap

import numpy as np
import pytest
from translator.oracle import workunit

import pkport as pk
from pkport.translator import limits

LOCATED = r'(?s){}.*\n  File ".*", line \d+, in .*\^'


def nested(wrapper, count, text):
    for _ in range(count):
        text = wrapper.replace("#", textwrap.indent(text, " ") if "\n#" in wrapper else text)
    return text


def helpers(count, body):
    """Each calls the one before it as `f`."""
    bodies = ["return v + 1", *(body.replace("f(", f"f{k}(") for k in range(count))]
    return "".join(
        f"@pk.function\ndef f{k}(v):\n{textwrap.indent(each, '    ')}\n"
        for k, each in enumerate(bodies)
    )


def elifs(count):
    return "if i < 0: pass\n" + "".join(f"elif 7 * i == {k}: x[i] = {k}\n" for k in range(count))


def run(folder, body, preamble=""):
    x = np.zeros(3, int)
    pk.parallel_for(3, workunit(folder, "i, x", body, preamble), x=x)
    return x.tolist()


PAIR = "@pk.classtype\nclass P:\n    def __init__(self, a):\n        self.a = self.b = a\n"
PAST = {
    "lines": ("\n".join(["pass"] * 10_000), "", "10,000 lines"),
    "sum": ("x[i] = i" + " + i" * 2500, "", "2,500 levels of syntax"),
    "elif": (elifs(2500), "", "2,500 levels of syntax"),
    "signs": ("x[i] = " + "-" * 200 + "i", "", "200 levels of nesting"),
    "choices": ("x[i] = " + "1 if i else " * 200 + "0", "", "200 levels of nesting"),
    "comparisons": ("x[i] = i" + " <= i" * 200, "", "200 levels of nesting"),
    "chain of helpers": ("f100(i)", helpers(100, "return f(v)"), "200 levels of nesting"),
    "loops": ("f50(i)", helpers(50, "while v: f(v)"), "200 levels of nesting"),
    "literal": ("x[i] = 0x" + "f" * 5000, "", "4,096 bits"),
    "power": ("x[i] = 9**9**9", "", "4,096 bits"),
    "power of a power": ("x[i] = ((2**1000)**1000)**1000", "", "4,096 bits"),
    "shift": ("x[i] = 1 << 10**12", "", "4,096 bits"),
    "product": ("x[i] = 2**1000" + " * 2**1000" * 5, "", "4,096 bits"),
    "doubled tuple": ("t = (None,)\n" + "t = t + t\n" * 60, "", "10,000 items"),
    "tuple of tuples": ("t = None\n" + "t = t, t\n" * 60, "", "10,000 items"),
    "deep tuple": ("t = None\n" + "t = (t,)\n" * 300, "", "200 levels"),
    "repeats": ("t = " + nested("(#,) * 999", 9, "0"), "", "10,000 items"),
    "structs": ("p = 0\n" + "p = P(p)\n" * 60, PAIR, "10,000 items"),
    "text": ("t = (f'{i}',)\n" + "t = (t[0] + t[0],)\n" * 60, "", "10,000 items"),
    "list in itself": ("x[i] = xs[0]", "xs = []\nxs.append(xs)", "200 levels"),
    "outer tuple": ("x[i] = t[0]", "t = " + nested("(#,) * 200", 9, "None"), "10,000 items"),
}
# These take a few seconds at the real limits.
EXPANDING = {
    "helpers": ("f40(i)", helpers(40, "return f(v) + f(v)"), "expansions"),
    "inner functions": (nested("def f():\n#\nf()\nf()", 40, "pass"), "", "expansions"),
    "loops over tuples": (nested("for k in (0,) * 99:\n#", 9, "pass"), "", "expansions"),
    "lists": ("xs = [i] * 999\n" * 120, "", "statements"),
    "changing types": (nested("s = 0\nwhile i:\n#\n s += 0.5", 19, "s = 0"), "", "steps"),
    "zips": (f"for k in {nested('zip(*(#,) * 99)', 9, 'range(i)')}: pass", "", "statements"),
}


@pytest.mark.parametrize("name", PAST)
def test_source_past_a_limit_is_refused(space, name, tmp_path):
    body, preamble, problem = PAST[name]
    with pytest.raises(pk.TranslationError, match=LOCATED.format(problem)):
        run(tmp_path, body, preamble)


@pytest.mark.parametrize("name", EXPANDING)
def test_exponential_expansion_is_refused(space, name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_STATEMENTS", 900)
    monkeypatch.setattr(limits, "MOST_EXPANSIONS", 100)
    monkeypatch.setattr(limits, "MOST_STEPS", 4000)
    body, preamble, problem = EXPANDING[name]
    with pytest.raises(pk.TranslationError, match=LOCATED.format(f"limit of [0-9,]+ {problem}")):
        run(tmp_path, body, preamble)


def test_a_function_of_very_long_lines_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SYNTAX", 1000)
    with pytest.raises(pk.TranslationError, match=LOCATED.format("statements and expressions")):
        run(tmp_path, "i; " * 500)


TERMS = 1400 if sys.version_info[:2] == (3, 12) else 2480  # 3.12.1 compiles no deeper tree
WITHIN = {
    "sum": ("s = 0\ns = s" + " + i" * TERMS + "\nx[i] = s", "", [0, TERMS, 2 * TERMS]),
    "elif": (elifs(300), "", [0, 7, 14]),
    "and": ("x[i] = " + "i and " * 400 + "5", "", [0, 5, 5]),
    "any": ("t = (i > 1,) * 600\nx[i] = any(t) + all(t) + (t == t)", "", [1, 1, 3]),
    "signs": ("x[i] = " + "-" * 196 + "i", "", [0, 1, 2]),
    "choices": ("x[i] = " + "x[0 * i + i] if i > 2 else " * 190 + "i", "", [0, 1, 2]),
    "ifs": (nested("if i:\n#", 95, "x[i] = 4"), "", [0, 4, 4]),
    "chain of helpers": ("x[i] = f95(i)", helpers(95, "return f(v)"), [1, 2, 3]),
    "loops": (
        "x[i] = f30(i)",
        helpers(30, "k = 0\nfor k in range(v > 0): v = f(v)\nreturn v"),
        [0, 2, 3],
    ),
    "shared operands": ("x[i] = " + nested("divmod(#, i + 1)[1] * 1", 30, "i"), "", [0, 1, 2]),
    "choices in conditions": (f"x[i + {nested('(# < i) * 0', 30, 'i')}] = 1", "", [1, 1, 1]),
    "chain of extents": ("v = x\n" + "v = v[:len(v)]\n" * 40 + "v[i] = 1", "", [1, 1, 1]),
    "integers": ("x[i] = 2**4000 // 2**3998 + 1**10**100", "", [5, 5, 5]),
}


@pytest.mark.parametrize("name", WITHIN)
def test_source_within_the_limits_runs(space, name, tmp_path):
    body, preamble, expected = WITHIN[name]
    limit = sys.getrecursionlimit()
    assert run(tmp_path, body, preamble) == expected
    assert sys.getrecursionlimit() == limit
