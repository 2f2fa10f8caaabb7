"""What the tests of every GPU space share: small workunits, and scripts that use them."""

import textwrap

import numpy as np
import support

import pkport as pk

# These tests run only where the default is a GPU space.
SPACE = pk.Cuda if pk.get_default_space().is_host else pk.get_default_space()
MEMORY = pk.get_default_memory_space(SPACE)
KIND, FIRST, SECOND = SPACE.kind, pk.Device(0, SPACE.kind), pk.Device(1, SPACE.kind)


@pk.workunit
def count_up(i, x):
    x[i] = i


@pk.workunit
def add_one(i, x):
    x[i] += 1


@pk.workunit
def double(i, y, x):
    y[i] = 2 * x[i]


@pk.workunit
def overrun(i, x):
    x[i + 1] = 1


@pk.workunit
def total(i, acc, x):
    acc += x[i]


@pk.workunit
def running(i, acc, final, y, x):
    acc += x[i]
    if final:
        y[i] = acc


def script(source):
    """`source`, with the space's kit at hand as `kit`."""
    folder = str(support.ROOT / "tests")
    package = "backends.cuda" if SPACE is pk.Cuda else "backends.gpu"
    opening = (
        f"import os\nimport sys\n\nsys.path.insert(0, {folder!r})\nfrom {package} import kit\n"
    )
    return opening + textwrap.dedent(source)


def run(folder, source, **environment):
    return support.run_script(folder, script(source), **environment)


def outcome(folder, source, **environment):
    """The exit status, the output and the errors of a script that may fail."""
    process = support.start_script(folder, script(source), **environment)
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, output, errors


def on_gpu(values):
    return pk.to_device(np.asarray(values), KIND)


def on(instance, count):
    return pk.RangePolicy(instance, 0, count)
