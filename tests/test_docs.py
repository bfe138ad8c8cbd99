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
    assert re.search(rf"`ca\.{name}\b", (ROOT / "docs" / "api.md").read_text())


def test_the_readme_runs_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [code] = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    for _ in range(2):
        exec(code.replace("2000", "100"), {})
    assert ca.load("field.ca").tolerance == 1e-3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "manual"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "console":
            for command in re.findall(r"^\$ compressed-array (.*)", code, re.M):
                assert main(shlex.split(command, comments=True)) == 0, command
    for link in re.findall(r"\]\((?!https?:)([^)#\s]+)", text):
        assert (page.parent / link).exists(), link
