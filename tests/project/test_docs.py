"""Runs the examples in the manual and in docstrings."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
import torch

import rle

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for page in PAGES
}


def public_objects(module):
    for name in module.__all__:
        found = getattr(module, name)
        yield from public_objects(found) if inspect.ismodule(found) else [found]


DOCSTRINGS = [
    test
    for found in public_objects(rle)
    if callable(found)
    for test in doctest.DocTestFinder().find(
        found, module=False, globs={"rle": rle, "torch": torch}
    )
    if test.examples
]


@pytest.mark.parametrize("name", [name for name, blocks in EXAMPLES.items() if blocks])
def test_page(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"rle": rle, "torch": torch}
    for block in EXAMPLES[name]:
        exec(compile(block, name, "exec"), namespace)


@pytest.mark.parametrize("test", DOCSTRINGS, ids=lambda test: test.name)
def test_docstring(test):
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
