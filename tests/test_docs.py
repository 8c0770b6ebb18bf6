"""Runs the examples in the docstrings, and the Python blocks of the manual."""

import doctest
import importlib
import pkgutil
import re
import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf

import voxelflow as vf
from tests.support import ROOT

MODULES = [module.name for module in pkgutil.walk_packages(vf.__path__, "voxelflow.")]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_docstring_examples():
    names = {"keras": keras, "np": np, "tf": tf, "vf": vf}
    modules = [importlib.import_module(name) for name in MODULES if "libvoxelflow" not in name]
    results = [doctest.testmod(module, extraglobs=names) for module in modules]
    assert (
        sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)
    )


@pytest.mark.parametrize("page", [p for p in PAGES if python_blocks(p)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_blocks(page)))
    runpy.run_path(str(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/build_reference.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `make docs`"
