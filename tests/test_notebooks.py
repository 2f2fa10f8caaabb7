"""Cells run in a real Jupyter kernel, as a notebook sends them."""

import os
import re
import tempfile
import textwrap
import time

import pytest

pytest.importorskip("ipykernel")


class CellError(Exception):
    pass


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def __call__(self, cell, on_output=lambda: None):
        """What the cell printed, less the timings of its magic."""
        printed = []

        def keep(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_output()

        cell = textwrap.dedent(cell).lstrip("\n")
        reply = self.client.execute_interactive(cell, output_hook=keep, timeout=120)["content"]
        if reply["status"] != "ok":
            raise CellError(f"{reply['ename']}: {reply['evalue']}")
        return re.sub(r"(?m)^(CPU times|Wall time|Compiler|Parser).*\n", "", "".join(printed))

    def value(self):
        return float(self("pk.parallel_for(1, fill, out=out); print(out[0])"))


@pytest.fixture(scope="module")
def notebook():
    from jupyter_client import KernelManager

    # A socket's path has at most 107 bytes, which pytest's folders may use up.
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(
            transport="ipc", ip=f"{folder}/socket", connection_file=f"{folder}/kernel.json"
        )
        manager.kernel_spec_manager.kernel_dirs = []  # this Python's, and none that is installed
        own = {"IPYTHONDIR": folder, "OMP_NUM_THREADS": "4"}
        environment = {name: x for name, x in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        manager.start_kernel(env=environment | own)
        client = manager.client()
        client.start_channels()
        try:
            client.wait_for_ready(timeout=120)
            notebook = Notebook(manager, client)
            notebook("import numpy as np, pkport as pk; out = np.zeros(1)")
            notebook("import warnings; warnings.simplefilter('ignore', pk.RepeatedCopyWarning)")
            yield notebook
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


@pytest.fixture
def cell(notebook, space):
    notebook(f"pk.set_default_space(pk.{space.name})")
    return notebook


FILL = "@pk.workunit\ndef fill(i, out):\n    out[i] = {}"
HELPER = "@pk.function\ndef helper():\n    return {}"


@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_each_launch_sees_the_latest_definitions(cell, magic):
    steps = [
        (f"scale = 10\n{HELPER.format(1)}\n{FILL.format('scale * helper()')}", 10),
        (HELPER.format(2), 20),
        ("scale = 0.25", 0.5),
        (FILL.format("scale + helper()"), 2.25),
        (HELPER.format(1), 1.25),
        (FILL.format("scale * helper()"), 0.25),
    ]
    for text, expected in steps:
        cell(magic + text)
        assert cell.value() == expected


@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_cells_that_differ_only_in_an_annotation_are_told_apart(cell, magic):
    text = magic + "@pk.workunit\ndef fill(i, out):\n    k: pk.{} = i + 200.5\n    out[i] = k"
    for dtype, expected in ("uint32", 200), ("double", 200.5), ("uint32", 200):
        cell(text.format(dtype))
        assert cell.value() == expected


@pytest.mark.parametrize("magic", ["", "%%time\n\n"])
def test_errors_show_their_line(cell, magic):
    cell(magic + FILL.format("out[i + 1]"))
    with pytest.raises(CellError, match=r"(?s)IndexError.*line 3, in fill\n +out\[i\] = out"):
        cell.value()
    if "Debug" not in cell("print(pk.get_default_space())"):
        cell(magic + FILL.format("{0: 1}[i]"))
        with pytest.raises(CellError, match=r"(?s)TranslationError.*line 3, in fill.* \^+\n"):
            cell.value()


def test_what_kernels_print_reaches_the_cell_that_launched_them(cell):
    cell("""
        @pk.workunit
        def speak(i, word):
            total = 0.0
            for k in range(1 + i % 3):  # of unknown length, so all threads take part
                total += k + 1
            print(word, i, total > 0)
    """)
    for word in "first", "second":
        lines = cell(f"pk.parallel_for(64, speak, word={word!r}); pk.fence()").splitlines()
        assert sorted(lines) == sorted(f"{word} {i} True" for i in range(64))


@pytest.mark.parametrize(
    "magic", ["%%time", "%%timeit -q -n1 -r1", "%%prun -q", "%%capture\n%%time", "%%time\n%%time"]
)
def test_a_magics_cell_defines_and_launches(notebook, magic):
    body = textwrap.dedent("""
        %precision 3
        @pk.functor
        class Scaled:
            def __init__(self):
                self.k: int = 2.5

            @pk.workunit
            def add(self, i, acc):
                acc += self.k * i

        out[0] = pk.parallel_reduce(4, Scaled().add) + pk.parallel_reduce(3, lambda i, a: a + i)
    """)
    notebook("pk.set_default_space(pk.Serial); out[0] = 0")
    notebook(magic + body)
    assert notebook("print(out[0])") == "15.0\n"


def test_what_a_magic_defined_can_make_kernels_later(notebook):
    notebook("""
        %%time
        square = lambda i, acc: acc + i * i
        def make(value):
            @pk.workunit
            def fill(i, out):
                out[i] = value + pk.float32(1)
            return fill
    """)
    notebook("%time fill = make(4)")
    assert notebook.value() == 5
    assert notebook("print(pk.parallel_reduce(4, square))") == "14\n"
    assert notebook("%time print(pk.parallel_reduce(4, lambda i, acc: acc + 2 * i))") == "12\n"


def test_a_magics_source_is_never_guessed(notebook):
    for dtype in "uint32", "double":
        notebook(f"""
            %%time
            def make():
                @pk.workunit
                def fill(i, out):
                    k: pk.{dtype} = i + 0.5
                    out[i] = k
                return fill
        """)
    notebook("fill = make()")
    with pytest.raises(CellError, match="2 versions"):
        notebook.value()


def test_the_stop_button_ends_a_launch(notebook):
    def press():
        time.sleep(0.1)
        notebook.manager.interrupt_kernel()

    notebook("""
        pk.set_default_space(pk.OpenMP)
        @pk.workunit
        def spin(i, out):
            while out[0] == out[0]:
                pass
        pk.parallel_for(0, spin, out=out)
    """)
    with pytest.raises(CellError, match="KeyboardInterrupt"):
        notebook("print('started', flush=True); pk.parallel_for(1, spin, out=out)", press)
    notebook(FILL.format(3))
    assert notebook.value() == 3
