"""The manual's examples run, its configurations pass the check, and its links lead somewhere."""

import importlib
import re
from pathlib import Path

import pytest

from qstream.config import load
from qstream.transports import keys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


CONFIGURATIONS = {
    f"{page.name} {number}": text
    for page in PAGES
    for number, text in enumerate(blocks(page, "toml"), 1)
}


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_a_configuration_passes_the_check(name, tmp_path, monkeypatch):
    text = CONFIGURATIONS[name]
    for owner in set(re.findall(r'"([\w/]+)\.key(?:_secret)?"', text)):
        keys.generate(tmp_path / owner)
    for variable in re.findall(r'_env = "(\w+)"', text):
        monkeypatch.setenv(variable, "example")
    path = tmp_path / "qstream.toml"
    path.write_text(text)
    assert any(line.startswith("stage") for line in load(path).describe())


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # From a file, as a user would, since only a module's functions can be compiled and cached.
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"manual_{page.stem}.py").write_text("\n".join(blocks(page, "python")))
    importlib.import_module(f"manual_{page.stem}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
