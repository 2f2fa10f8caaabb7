"""Generated C++ is for users to read, and their text never becomes code."""

import re
import runpy

import numpy as np
import pytest
from support import PREAMBLE, load_module

import pkport as pk


@pk.workunit
def heat(cell, temperature, source, rate):
    warming = rate * np.exp(source[cell])
    temperature[cell] += warming


def heat_source(space):
    arguments = {"temperature": np.zeros(4), "source": np.zeros(4), "rate": 0.5}
    return pk.prepare(pk.parallel_for, 4, heat, **arguments).source(space)


def test_the_source_keeps_the_names_of_the_user(compiled_space):
    words = {word.removesuffix("_") for word in re.findall(r"\w+", heat_source(compiled_space))}
    assert {"cell", "temperature", "source", "rate", "warming"} <= words


def test_the_source_points_at_the_lines_of_the_user(compiled_space):
    found = re.findall(r'#line (\d+) ".*test_source.py"', heat_source(compiled_space))
    with open(__file__) as file:
        lines = file.read().splitlines()
    assert {lines[int(number) - 1].split()[0] for number in found} >= {
        "warming",
        "temperature[cell]",
    }


def test_the_source_includes_no_headers_and_defines_only_what_it_uses(compiled_space):
    source = heat_source(compiled_space)
    assert "#include" not in source
    assert "pk_complex" not in source


def test_any_python_name_can_be_an_argument_or_a_local(compiled_space, tmp_path):
    arguments = (
        "new double linux NULL threadIdx errno i64 f64x8 pk_words pk_total x_n0 _ α u03b1".split()
    )
    locals_ = "int_ this goto __x__ _Pragma my_new PK_STRIP pk_lane lane mask done v0 变量".split()
    body = "".join(f"    {name} = x[i] + {k}\n" for k, name in enumerate(locals_))
    module = load_module(
        tmp_path,
        f"@pk.workunit\ndef template(i, acc, x, {', '.join(arguments)}):\n{body}"
        f"    acc += {' + '.join(arguments + locals_)}\n",
    )
    values = {name: 100 * k for k, name in enumerate(arguments)}
    total = pk.parallel_reduce(40, module.template, x=np.zeros(40, int), **values)
    assert total == 40 * (sum(values.values()) + sum(range(len(locals_))))


@pytest.mark.parametrize("name", ['a "b" \\', "a\n#error b", "??/ */ {{ x }} {0} %s é"])
def test_file_names_labels_and_messages_stay_text(compiled_space, name, tmp_path):
    path = tmp_path / f"{name.replace('/', '')}.py"
    source = f"@pk.workunit\ndef check(i, x):\n    assert x[i] == 0, {name!r}\n    x[i] = 1\n"
    path.write_text(PREAMBLE + source, encoding="utf-8")
    check, x = runpy.run_path(str(path))["check"], np.zeros(3)
    pk.parallel_for(name, 3, check, x=x)
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(AssertionError, match=re.escape(name)):
        pk.parallel_for(name, 3, check, x=x)
