"""What a stored schedule's key does and does not depend on."""

import itertools
import runpy

import numpy as np
import pytest

import pkport as pk

SOURCE = """
import numpy as np
import pkport as pk

weights = np.ones(3)

@pk.function
def weigh(value, k):
    return value * weights[k]

@pk.workunit
def scale(i, y, x, factor: float = 2.0):
    for k in range(3):
        y[i] += factor * weigh(x[i], k)
    if i < 0:
        print(f"{i:5d} of {x[1:][0]}")

y, x = np.zeros((2, 100))
launch = pk.prepare(pk.parallel_for, pk.RangePolicy(pk.OpenMP, 0, 100), scale, y=y, x=x, factor=1.5)
"""


@pytest.fixture
def digest(tmp_path):
    numbers = itertools.count()

    def of(source):
        (path := tmp_path / f"program{next(numbers)}.py").write_text(source)
        return runpy.run_path(str(path))["launch"].schedule_key().kernel

    return of


def test_digests_never_change(digest):
    """Users' files hold them, so a change here needs a new version of the format."""
    policy, x = pk.RangePolicy(pk.Serial, 0, 4), np.zeros(4, np.float32)
    of_lambda = pk.prepare(pk.parallel_reduce, policy, lambda i, total: total + x[i])
    assert digest(SOURCE)[:16] == "6dfd2bce82449084"
    assert of_lambda.schedule_key().kernel[:16] == "050197237ccd4a23"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("@pk.workunit", "# Lower down.\n\n\n@pk.workunit()"),
        ("    for k", '    """A docstring."""\n    # A comment.\n    for k'),
        ("factor * weigh(x[i], k)", "(\n factor*weigh( x[i], k, )\n)"),
        ("y=y, x=x, factor=1.5", "factor=9.0, x=pk.ones((200,)), y=y"),
    ],
)
def test_layout_comments_and_values_do_not_matter(digest, old, new):
    assert digest(SOURCE.replace(old, new)) == digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scale", "stretch"),
        ("range(3)", "range(2)"),
        ("value * weights", "value / weights"),
        ("@pk.workunit", "@pk.workunit(contract=True)"),
        ("np.ones(3)", "np.ones(3, np.float32)"),
        ("x=x", "x=x[::2]"),
        ("x=x", "x=y"),
        ("factor=1.5", "factor=np.float32(1.5)"),
        ("pk.OpenMP", "pk.Serial"),
    ],
)
def test_code_types_overlap_and_space_matter(digest, old, new):
    assert digest(SOURCE.replace(old, new)) != digest(SOURCE)
