"""The site builds, needs no other host, and documents every public name."""

import importlib
import inspect
import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from support import ROOT

PARTS = "linalg", "fft", "distributed", "lowlevel.ir", "lowlevel.runtime"
MODULES = "pkport", *(f"pkport.{part}" for part in PARTS)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocs")
    pytest.importorskip("material", reason="mkdocs-material is not installed")
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-P", "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return folder


def public_names(module):
    if module.__name__ != "pkport":
        return module.__all__
    # Its `__all__` leaves out the names that would hide a builtin.
    return [
        name for name, each in vars(module).items() if name[0] != "_" and not inspect.ismodule(each)
    ]


def test_every_public_name_is_documented(site):
    page = (site / "api.html").read_text()
    with_text = re.findall(r'<h3 id="([\w.]+)">.*</h3>\n<p>', page)
    in_tables = re.findall(r"<code>pk\.(\w+)</code>", re.sub(r"(?s)<h3.*?(?=<h2|\Z)", "", page))
    documented = {*with_text, *(f"pkport.{name}" for name in in_tables)}
    modules = map(importlib.import_module, MODULES)
    assert {f"{m.__name__}.{name}" for m in modules for name in public_names(m)} <= documented


def test_pages_load_nothing_from_other_hosts(site):
    loaded = r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="([^"]*)"'
    addresses = {a for page in site.rglob("*.html") for a in re.findall(loaded, page.read_text())}
    assert addresses and not [each for each in addresses if urlsplit(each).netloc]


def test_links_also_work_in_the_repository():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
