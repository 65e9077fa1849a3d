"""The manual is whole. `make docs` runs its examples, by docs/examples.py."""

import re
import runpy

import pytest
from support import ROOT

import spikesim
from spikesim import analysis, plot, testing, theory

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def illustrated(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # and restores the path afterwards
    extension = runpy.run_path(str(ROOT / "docs/examples.py"))

    def run(text):
        (tmp_path / "page.md").write_text(text, encoding="utf-8")
        return extension["illustrated"](tmp_path / "page.md", tmp_path / "page")

    return run


def test_what_an_example_prints_and_draws_stands_under_it(illustrated, tmp_path):
    blocks = [
        "```python\n# page_helper.py\nANSWER = 42\n```\n",
        "```python\nimport page_helper, matplotlib.pyplot as plt\nplt.plot([1, 2])\n```\n",
        "```python\nprint(page_helper.ANSWER + 1)\n```\n",
        "```console\nexpr 40 + 4\n```\n",
    ]
    saved, drawn, printed, command = illustrated("Next\n".join(blocks)).split("Next\n")
    assert saved == blocks[0]
    assert (tmp_path / re.search(r"\(<(.*png)>\)", drawn)[1]).exists()
    assert "\n43\n" in printed and "png" not in printed
    assert "\n44\n" in command


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("python\n1 / 0", "division by zero"),
        ("python\nimport warnings; warnings.warn('too large')", "too large"),
        ("console\nfalse\ntrue", "page.md:3 failed"),
    ],
)
def test_an_example_that_fails_or_warns_stops_the_build(block, message, illustrated):
    with pytest.raises((RuntimeError, ZeroDivisionError), match=message):
        illustrated(f"# Title\n\n```{block}\n```\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("module", [spikesim, analysis, plot, testing, theory])
def test_every_public_name_has_a_docstring_and_a_place_in_the_site(module):
    """The pages of the four modules list their names by themselves."""
    listed = (ROOT / "docs/api/spikesim.rst").read_text(encoding="utf-8")
    for name in set(module.__all__) - {"analysis", "plot", "theory", "__version__"}:
        assert module is not spikesim or f":: {name}\n" in listed, name
        assert getattr(module, name).__doc__, name
