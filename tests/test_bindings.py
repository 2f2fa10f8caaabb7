"""The layout of the core's C++ sources."""

import re

from support import ROOT

BINDINGS = ROOT / "bindings"
BACK_ENDS = "cpu", "cuda", "opencl"


def sources():
    return {path.relative_to(BINDINGS): path.read_text() for path in BINDINGS.rglob("*.?pp")}


def test_only_the_list_of_back_ends_reaches_into_one():
    reaching = set()
    for path, text in sources().items():
        for name in BACK_ENDS:
            uses = re.search(rf'#include [<"](\S*/)?{name}|\b{name}::', text)
            if uses and path.parts[0] != name:
                reaching.add((str(path), name))
    assert reaching == {("backends.cpp", name) for name in BACK_ENDS}


def test_the_build_lists_every_source():
    listed = re.findall(r"bindings/(\S+\.cpp)", (ROOT / "CMakeLists.txt").read_text())
    assert sorted(listed) == sorted(str(path) for path in sources() if path.suffix == ".cpp")
