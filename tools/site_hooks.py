"""MkDocs hooks: the README and the changelog become pages, and the reference must be complete."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
_log = logging.getLogger("mkdocs.hooks")  # A strict build fails on its warnings.


def on_files(files: Files, config: MkDocsConfig) -> None:
    for name, page in ("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        text = (ROOT / name).read_text().replace("](docs/", "](").replace("](LI", "](../LI")
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown: str, *, config: MkDocsConfig, files: Files, **_: object) -> str:
    """Copies the files outside docs/ that a page links to into the site, as text."""

    def copy(link: re.Match[str]) -> str:
        if not (ROOT / link[1]).is_file():
            return link[0]  # MkDocs reports it as broken.
        name = f"source/{link[1]}.txt"
        if files.get_file_from_path(name) is None:
            files.append(File.generated(config, name, abs_src_path=str(ROOT / link[1])))
        return f"]({name})"

    return re.sub(r"\]\(\.\./([^)]+)\)", copy, markdown)


def _public_names(owner: griffe.Object | griffe.Alias) -> Iterator[str]:
    members = owner.all_members
    for name in owner.exports if owner.is_module else [n for n in members if n[0] != "_"]:
        member = members[str(name)]
        if not member.is_module:
            yield member.path
        if member.is_module or member.is_class:
            yield from _public_names(member)


def on_post_build(config: MkDocsConfig) -> None:
    reference = Path(config.site_dir, "reference.html").read_text()
    for name in _public_names(griffe.load("rle", search_paths=[ROOT])):
        if f'id="{name}"' not in reference:
            _log.warning("%s is public, but docs/reference.md leaves it out", name)
