"""The examples, the notebooks and the manual's code blocks run as written."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot as plt

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """For the files and the figures that the code leaves."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    namespace = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, namespace)
    assert namespace.keys() & {"jm", "GaussianMixture"}


@pytest.mark.parametrize("name", ["tour", "experiment"])
def test_notebook(name):
    """In this process, and not in a kernel, so that the pages' compiled programs serve again."""
    namespace = {"__name__": "__main__"}
    for cell in json.loads((ROOT / "notebooks" / f"{name}.ipynb").read_text())["cells"]:
        assert not cell.get("outputs"), "Clear the outputs before committing a notebook."
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert plt.get_fignums()


def test_every_page_is_listed():
    readme, navigation = ((ROOT / name).read_text() for name in ("README.md", "mkdocs.yml"))
    for page in ROOT.glob("docs/*.md"):
        assert f" {page.name}" in navigation and f"(docs/{page.name})" in readme, page.name


def test_coin_die_geyser(capsys):
    example("coin_die_geyser")
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("= 0.700", "multiplier 60.000", "-1130.26"))


def test_coverage_study(capsys):
    example("coverage_study")
    covered = dict(re.findall(r"(\w+) intervals .* ([\d.]+)%", capsys.readouterr().out))
    assert 90 < float(covered["wald"]) < float(covered["profile"]) < 96


def test_how_many_components():
    assert example("how_many_components")["selection"].best.model.num_components == 3


def test_map_against_overfitting():
    results = example("map_against_overfitting")
    assert results["map_"] > results["mle"] + 1


def test_train_through_a_fit():
    direction = example("train_through_a_fit")["direction"]
    assert abs(direction[0]) > 0.98 * np.linalg.norm(direction)
