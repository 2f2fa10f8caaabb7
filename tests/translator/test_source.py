"""The function that Python loaded is the one that runs."""

import functools
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import load_module, run_script

import pkport as pk

FILL = """
    @pk.workunit
    def fill(i, out):
        out[i] = 1
"""


def result(kernel):
    out = np.zeros(1)
    pk.parallel_for(1, kernel, out=out)
    return out[0]


class Model:
    __bias = 0.5

    def __init__(self, rate):
        self.rate = rate

    @pk.function
    def scaled(self, x):
        return self.rate * x

    @pk.workunit
    def step(self, i, out):
        __local = self.scaled(2)
        out[i] = __local + self.__bias + Model.__bias

    @staticmethod
    @pk.workunit
    def constant(i, out):
        """A docstring whose next line
starts at the margin."""  # fmt: skip
        out[i] = 7


def test_methods_read_their_own_object(space):
    slow, fast = Model(1), Model(10)
    assert [result(slow.step), result(fast.step), result(Model.constant)] == [3, 21, 7]
    slow.rate = 2.5
    assert result(slow.step) == 6


def test_functions_of_one_name_are_told_apart(space):
    kernels = []
    for choice in True, False:
        if choice:

            @pk.workunit
            def fill(i, out):
                out[i] = 1
        else:

            @pk.workunit
            def fill(i, out):
                out[i] = 2

        kernels.append(fill)
    assert list(map(result, kernels)) == [1, 2]


def test_a_wrapper_is_not_mistaken_for_what_it_wraps(space):
    def inner(i, out):
        out[i] = 1

    @pk.workunit
    @functools.wraps(inner)
    def outer(i, out):
        out[i] = 2

    assert result(outer) == 2


def test_asserts_that_pytest_rewrote_are_still_found(space):
    limit = 5

    @pk.workunit
    def checked(i, out):
        total = 0
        for k in range(3):
            assert (
                0 <= k < limit  # spread over lines
                or i > 0
            ), "too far"
            total += k
        a, b = total, i
        out[i] = a + b
        if i:
            assert a
        assert abs(out[i]) == 3

    assert result(checked) == 3


def test_a_call_through_an_imported_name_may_have_many_keywords(space, tmp_path, monkeypatch):
    names = [f"x{k}" for k in range(20)]
    helpers = load_module(tmp_path, f"@pk.function\ndef last({', '.join(names)}):\n    return x19")
    monkeypatch.setitem(sys.modules, "helpers", helpers)
    call = f"helpers.last({', '.join(f'{name}={name[1:]}' for name in names)})"
    module = load_module(tmp_path, f"import helpers\n{textwrap.dedent(FILL).replace('1', call)}")
    assert result(module.fill) == 19


@pytest.mark.parametrize("edit", ["out[i] = 2", "out[i] = ("], ids=["changed", "broken"])
def test_a_file_edited_after_import_runs_as_loaded(space, tmp_path, edit):
    module = load_module(tmp_path, FILL)
    path = Path(module.__file__)
    path.write_text("\n\n" + path.read_text().replace("out[i] = 1", edit))
    assert result(module.fill) == 1


def test_a_closure_made_after_an_edit_never_runs_the_new_text(space, tmp_path):
    source = """
        def make():
            @pk.workunit
            def fill(i, out):
                out[i] = 1
            return fill
    """
    module = load_module(tmp_path, source)
    path = Path(module.__file__)
    path.write_text(path.read_text().replace("= 1", "= 22"))
    with pytest.raises(pk.TranslationError, match="no longer the code that Python loaded"):
        result(module.make())


def test_a_deleted_file_runs_as_loaded(space, tmp_path):
    module = load_module(tmp_path, FILL)
    Path(module.__file__).unlink()
    assert result(module.fill) == 1


def test_without_source_an_error_says_so(space):
    names = {"pk": pk}
    exec("@pk.workunit\ndef fill(i, out):\n    out[i] = 1", names)
    with pytest.raises(pk.TranslationError, match=r"source of 'fill' .* cannot be found"):
        result(names["fill"])


def test_kernels_are_defined_and_redefined_in_ipython(space, tmp_path):
    pytest.importorskip("IPython")
    script = f"""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        for cell in (
            "import numpy as np, pkport as pk; out = np.zeros(1); pk.set_default_space(pk.{space.name})",
            "%xmode Plain\\n@pk.function\\ndef value():\\n    return 1",
            "x = 0\\n@pk.workunit\\ndef fill(i, out):\\n    out[i] = value() + np.abs(x)",
            "pk.parallel_for(1, fill, out=out); print(out)",
            "  @pk.function\\n  def value():\\n      return 2",
            "x = 10; pk.parallel_for(1, fill, out=out); print(out)",
        ):
            shell.run_cell(cell, store_history=True).raise_error()
    """  # noqa: E501
    output = run_script(tmp_path, script, IPYTHONDIR=tmp_path)
    assert output.splitlines()[-2:] == ["[1.]", "[12.]"]
