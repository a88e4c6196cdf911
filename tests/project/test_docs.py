"""Runs the examples in the manual and in docstrings, and holds both to the code."""

import doctest
import inspect
import re
import runpy
import textwrap
import typing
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


def public_calls():
    for found in public_objects(rle):
        if callable(found) and found not in (rle.coco.Masks, rle.RLE):  # Nobody constructs these.
            yield found
        if inspect.isclass(found):
            members = inspect.getmembers(
                found, lambda m: inspect.ismethod(m) or inspect.isfunction(m)
            )
            yield from (call for name, call in members if name[0] != "_" or name == "__getitem__")


@pytest.mark.parametrize("call", list(public_calls()), ids=lambda call: call.__qualname__)
def test_each_argument_is_typed_and_documented(call):
    names = [name for name in inspect.signature(call).parameters if name != "self"]
    hints = typing.get_type_hints(call.__init__ if inspect.isclass(call) else call)
    assert [name for name in (*names, "return") if hints[name] in (object, typing.Any)] == []

    sections = dict(re.findall(r"^(\w+):\n((?: .*\n?)+)", inspect.getdoc(call), re.MULTILINE))
    assert re.findall(r"^    (\w+): ", sections.get("Args", ""), re.MULTILINE) == names
    assert ("Returns" in sections or "Yields" in sections) == (hints["return"] is not type(None))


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_files_and_targets_exist(page):
    text, folders = page.read_text(), "benchmarks|cmake|csrc|docs|examples|rle|tests|tools"
    paths = re.findall(rf"(?<![\w/.])(?:{folders})/[\w./*-]*\w", text)
    assert [path for path in paths if not any(ROOT.glob(path))] == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)


def test_help_explains_the_report_and_has_an_example_that_runs(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["rle", "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module("rle", run_name="__main__")

    text = capsys.readouterr().out
    assert text.startswith("usage: python -m rle")
    assert "whether CUDA is usable" in text
    assert torch.__version__ not in text  # The report itself is not printed.
    assert (ROOT / re.search(r"docs/\S+\.md", text)[0]).is_file()
    exec(textwrap.dedent(re.search(r"^  import torch.*\n(  .*\n)+", text, re.MULTILINE)[0]), {})
