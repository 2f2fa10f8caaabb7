"""The code blocks of a Markdown page, and the commands that its shell blocks come to."""

import re
import shlex
import tomllib
from dataclasses import dataclass

from markdown_it import MarkdownIt
from packaging.requirements import Requirement
from support import ROOT

# These cannot run inside the suite as they stand, so each gets options that make it short. The
# first pattern that fits counts.
SHORTENED = {
    r"mkdocs ": "--help",  # test_site.py runs the build
    r"python runtests\.py --array-api ": "",  # on a checkout of one test
    r"python runtests\.py .*--(space Cuda|space OpenCL|sanitize)": "--help",  # these take minutes
    r"python runtests\.py": "-t tests/test_exports.py -k test_all_lists",
    r"python benchmarks/gpu_report\.py": "--help",  # it runs the whole suite
    r"python benchmarks/run\.py .*--space Cuda": "--quick --rounds 1 --kernels dot --sections cold",
    r"python benchmarks/run\.py .*--space OpenCL": "--help",  # it needs a driver
    r"python benchmarks/run\.py": (
        "--quick --rounds 1 --kernels dot --sections speed --contenders pkport,cpp"
    ),
}
AS_THEY_STAND = r"(pkport|mpiexec|python|export|mkdocs) "


@dataclass
class Block:
    kind: str
    text: str
    line: int  # of the opening fence, from 1
    needs: str | None
    file: str | None
    output: str | None = None


def _found(pattern, text):
    return found[1] if (found := re.match(pattern, text)) else None


def blocks_of(markdown):
    tokens, blocks = MarkdownIt().parse(markdown), []
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type not in ("fence", "code_block"):
            continue
        kind, line = token.info.strip(), token.map[0] + 1
        if kind == "text":
            follows_code = blocks and blocks[-1].kind != "json" and blocks[-1].output is None
            assert follows_code, f"line {line}: this text is the output of no block"
            blocks[-1].output = token.content
            continue
        assert kind in ("python", "sh", "json"), f"line {line}: no test runs a {kind!r} block"
        note = before.content if before and before.type == "html_block" else ""
        needs = _found(r"<!-- needs (\w+) -->", note)
        file = _found(r"<!-- saved as (\S+) -->", note) or _found(r"# (\w+\.py)\n", token.content)
        assert file or kind != "json", f"line {line}: say where this is saved, and use it"
        blocks.append(Block(kind, token.content, line, needs, file))
    return blocks


def check_install(command):
    """An install needs the network, so this checks only that pkport has the extras it names."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    for word in shlex.split(command)[2:]:
        if not word.startswith("-"):
            wanted = Requirement(re.sub(r"^\.", "pkport", word))
            unknown = wanted.extras - set(extras)
            assert wanted.name != "pkport" or not unknown, f"pkport has no extra {unknown}"


def commands_of(text):
    """What runs in place of each command of a shell block."""
    for line in text.replace("\\\n", " ").splitlines():
        for command in filter(None, re.sub(r"(^|\s+)#.*", "", line).split(" && ")):
            bare = re.sub(r"^(\w+=\S+ +)*", "", command)
            if bare.startswith("pip install "):
                check_install(bare)
                continue
            assert re.match(AS_THEY_STAND, bare), f"no test knows how to run {command!r}"
            options = (each for pattern, each in SHORTENED.items() if re.match(pattern, bare))
            yield f"{command} {next(options, '')}"
