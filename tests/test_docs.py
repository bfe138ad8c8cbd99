"""Every example in the docstrings and the manual runs."""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import compressed_array as ca
from compressed_array.tools.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)


def modules():
    # An editable install hides the two mapped folders from a walk of the package.
    for package in ("compressed_array", "compressed_array.kernels", "compressed_array.outofcore"):
        path = importlib.import_module(package).__path__
        yield package
        yield from (found.name for found in pkgutil.walk_packages(path, package + "."))


def has_examples(name):
    origin = importlib.util.find_spec(name).origin
    return origin.endswith(".py") and ">>>" in Path(origin).read_text()


@pytest.mark.parametrize("name", sorted(filter(has_examples, set(modules()))))
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    module = importlib.import_module(name)
    failed, attempted = doctest.testmod(module, extraglobs={"np": np, "ca": ca}, optionflags=flags)
    assert attempted and not failed


@pytest.mark.parametrize("name", ca.__all__)
def test_every_public_name_has_an_example_and_is_in_the_manual(name):
    assert ">>>" in getattr(ca, name).__doc__
    assert re.search(rf"`ca\.{name}\b", (ROOT / "docs/reference/api.md").read_text())


def test_the_readme_runs_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    exec(code.replace("2000", "100"), {})
    exec(code, {})
    assert ca.load("field.ca").tolerance == 1e-3


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in CODE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "console":
            for command in re.findall(r"^\$ compressed-array (.*)", code, re.M):
                assert main(shlex.split(command, comments=True)) == 0, command
        else:
            assert language in ("sh", "text"), f"nothing runs {language}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "docs" / "tour.ipynb"]:
        text = CODE.sub("", page.read_text())
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_source_names_only_pages_that_exist():
    folders = "compressed_array", "kernels", "outofcore", "benchmarks", "examples", "tests"
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    ours = [file for file in files if file.suffix in (".py", ".c", ".h")]
    named = {page for file in ours for page in re.findall(r"docs/[\w/-]+\.md", file.read_text())}
    assert named and not [page for page in named if not (ROOT / page).exists()]
