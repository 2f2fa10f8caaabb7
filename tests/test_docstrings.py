import doctest
import importlib
import pkgutil

import numpy as np
import pytest

import pkport as pk


def docstrings_with_examples():
    names = [module.name for module in pkgutil.walk_packages(pk.__path__, "pkport.")]
    # tests/distributed runs those that start MPI, in processes of their own.
    names = [name for name in names if not name.startswith("pkport.distributed")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    found = {test.name: test for each in modules for test in doctest.DocTestFinder().find(each)}
    return {name: test for name, test in found.items() if test.examples}


DOCSTRINGS = docstrings_with_examples()


@pytest.mark.parametrize("name", sorted(DOCSTRINGS))
def test_docstring_example_prints_what_it_shows(name):
    pk.set_default_space(pk.OpenMP)
    test, report = DOCSTRINGS[name], []
    test.globs = {"__name__": "__main__", "np": np, "pk": pk}
    results = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert not results.failed, "".join(report)


def test_examples_in_the_compiled_core_are_found():
    assert "pkport._core.parallel_for" in DOCSTRINGS
