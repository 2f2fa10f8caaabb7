"""Every code block of the README and the docs runs, in a new folder for each page.

| Block | What happens |
| --- | --- |
| `python` | A page's blocks run as one script. One that begins `# NAME.py` is also saved as that |
| `sh` | They run in bash, after the script. `doc_blocks.py` says which commands are shortened |
| `text` | It is what the block before it prints. `...` stands for anything |
| `json` | Below a line `<!-- saved as PATH -->`, it is a file for the other blocks to use |

A line `<!-- needs gpu -->` before a block leaves it to `runtests.py --space Cuda`, and
`opencl` to that space. In their place may stand a module or `mpiexec`. Where that is missing, the
rest of the page runs, and the test counts as skipped.
"""

import doctest
import importlib.util
import os
import subprocess
import sys
import sysconfig

import pytest
from doc_blocks import blocks_of, commands_of
from mpi_probe import ENVIRONMENT, obstacle
from support import ROOT

import pkport as pk

# The need that this run's space meets, if any. Only the pages with that need then run.
GPU_NEED = {pk.Cuda: "gpu", pk.OpenCL: "opencl"}.get(pk.get_default_space())
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
NEXT_BLOCK = "\f"


def is_met(need):
    if need in ("gpu", "opencl"):
        return need == GPU_NEED
    if need == "mpiexec":
        return not obstacle()
    return need is None or bool(importlib.util.find_spec(need))


def run(folder, *command):
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    environment |= {
        **ENVIRONMENT,
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "PKPORT_SPACE": "OpenMP",
        "PKPORT_DATA_DIR": str(folder / "data"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(folder, blocks):
    """What each block prints. The script's line numbers are the page's."""
    lines = []
    for block in blocks:
        lines += [""] * (block.line - 1 - len(lines))
        lines += [f"print(end={NEXT_BLOCK!r})", *block.text.splitlines()]
    (folder / "page.py").write_text("\n".join(lines) + "\n")
    return run(folder, sys.executable, "page.py").split(NEXT_BLOCK)[1:] if blocks else []


def run_shell(folder, block):
    return run(folder, "bash", "-euo", "pipefail", "-c", "\n".join(commands_of(block.text)))


def check_page(folder, blocks):
    for block in blocks:
        if block.file:
            (folder / block.file).parent.mkdir(parents=True, exist_ok=True)
            (folder / block.file).write_text(block.text)
    python, shell = ([each for each in blocks if each.kind == kind] for kind in ("python", "sh"))
    outputs = [*run_python(folder, python), *(run_shell(folder, block) for block in shell)]
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    for block, printed in zip(python + shell, outputs, strict=True):
        agrees = not block.output or doctest.OutputChecker().check_output(
            block.output, printed, flags
        )
        assert agrees, f"line {block.line} prints something else:\n{printed}"


@pytest.fixture
def checkout(tmp_path):
    """What the pages' commands expect in the working folder."""
    for name in "examples", "benchmarks", "tests", "runtests.py":
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "docs").mkdir()
    suite = tmp_path / "array-api-tests"
    (suite / "array-api" / "src").mkdir(parents=True)
    (suite / "array_api_tests").mkdir()
    (suite / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--disable-deadline', action='store_true')"
    )
    (suite / "array_api_tests" / "test_module.py").write_text(
        "import os\ndef test_module(): assert os.environ['ARRAY_API_TESTS_MODULE'] == 'pkport'"
    )
    return tmp_path


@pytest.mark.parametrize(
    "page",
    sorted(name for name, text in PAGES.items() if not GPU_NEED or f"needs {GPU_NEED}" in text),
)
def test_every_block_of_a_page_runs(page, checkout):
    blocks = blocks_of(PAGES[page])
    check_page(checkout, [block for block in blocks if is_met(block.needs)])
    if missing := {block.needs for block in blocks if not is_met(block.needs)} - {"gpu", "opencl"}:
        pytest.skip(f"the other blocks ran, but not those that need {', '.join(sorted(missing))}")


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```c\nint x;\n```", "no test runs a 'c' block"),
        ("```\nx = 1\n```", "no test runs a '' block"),
        ("Indented:\n\n    x = 1", "no test runs a '' block"),
        ("```text\n2\n```", "output of no block"),
        ("- In a list:\n\n  ```python\n  1 / 0\n  ```", "line 4.*ZeroDivisionError"),
        ("```python\nprint(1)\n```\n```text\n2\n```", "prints something else"),
        ("```sh\nmake all\n```", "no test knows how to run"),
        ("```sh\npython -c 'exit(3)' && python -V\n```", "3 == 0"),
        ("```sh\npip install '.[cdua]'\n```", "no extra {'cdua'}"),
        ('```json\n{"version": 1}\n```', "say where this is saved"),
    ],
)
def test_a_wrong_or_unknown_block_fails(markdown, complaint, tmp_path):
    with pytest.raises(AssertionError, match=f"(?s){complaint}"):
        check_page(tmp_path, blocks_of(markdown))
