"""MkDocs hooks. Pages link as the repository is laid out, so the site gets what they link to."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """The README is the home page, and the changelog, each example and the licence get a page."""
    for source, page in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / source).read_text().replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    for path in [*ROOT.glob("examples/*.py"), ROOT / "LICENSE"]:
        name, language = path.relative_to(ROOT), "python" if path.suffix else "text"
        listing = f"# {name}\n\n````{language}\n{path.read_text()}````\n"
        files.append(
            File.generated(
                config, f"{name}.md", content=listing, inclusion=InclusionLevel.NOT_IN_NAV
            )
        )


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = re.sub(r"\]\((?:\.\./)?(examples/\w+\.py|LICENSE)\)", r"](\1.md)", markdown)
    # In a table's code, GitHub needs a backslash before a bar, and MkDocs would show it.
    return re.sub(r"(?m)^\|.*", lambda row: row[0].replace(r"\|", "|"), markdown)
