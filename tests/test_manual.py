"""The manual's examples run, its configurations pass the check, and its links lead somewhere."""

import asyncio
import importlib.util
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from qstream.config import load
from qstream.net import keys
from qstream.sources import SOURCES
from tests.sources.instruments import opened, windsonic

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
FENCED = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for kind, _, text in FENCED.findall(page.read_text("utf-8")) if kind == language]


def files_of(page):
    """The blocks that have a title, by that."""
    return {title: text for _, title, text in FENCED.findall(page.read_text("utf-8")) if title}


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


CONFIGURATIONS = {
    f"{page.name} {number}": text
    for page in PAGES
    for number, text in enumerate(blocks(page, "toml"), 1)
    if "variable:" not in text  # The study's needs its rule, and has a test of its own.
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
    (tmp_path / f"manual_{page.stem}.py").write_text("\n".join(blocks(page, "python")), "utf-8")
    importlib.import_module(f"manual_{page.stem}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_paths_and_modules_exist(page):
    text = prose(page)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
    for path in re.findall(r"[` ]((?:qstream|deploy|tests|docs)/[\w/.]*)`", text):
        assert (ROOT / path).exists(), path
    for module in re.findall(r"`python -m ([\w.]+)", text):
        assert module.endswith("NAME") or importlib.util.find_spec(module), module


def test_every_page_and_picture_is_linked():
    readme, everything = prose(ROOT / "README.md"), "".join(map(prose, PAGES))
    assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in readme] == []
    assert [each.name for each in DOCS.glob("images/*") if each.name not in everything] == []


def test_the_pages_that_code_and_messages_name_exist():
    folders = "qstream", "deploy", "benchmarks", "testbed"
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.*"))
    texts = (p.read_text("utf-8") for p in paths if p.suffix in (".py", ".toml", ".yml", ".yaml"))
    named = {name for text in texts for name in re.findall(r"docs/(\w+\.md)", text)}
    assert named and named <= {page.name for page in PAGES}


def test_the_reference_is_current():
    reference = runpy.run_path(DOCS / "generate_reference.py")["reference"]()
    written = (DOCS / "reference.md").read_text("utf-8")
    assert written.splitlines() == reference.splitlines(), "run docs/generate_reference.py"


async def test_the_example_of_a_new_source_type_reads_a_sensor(tmp_path, monkeypatch):
    def send(_reader, writer):
        writer.write(b"".join(windsonic(5)))
        writer.close()

    (tmp_path / "manual_unix.py").write_text(files_of(DOCS / "architecture.md")["unix.py"])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    monkeypatch.setitem(SOURCES, "unix", "manual_unix:UnixSource")
    async with (
        await asyncio.start_unix_server(send, "sensor"),
        opened(Path(), type="unix", path="sensor", payload="delimited") as (batches, _),
    ):
        frames = []
        while sum(map(len, frames)) < 5:
            frames += await anext(batches)
    assert {"speed", "direction"} <= frames[0].fields.keys()


NEW_OUTPUT = """
import numpy as np, qstream, qstream.core.compiler
x, d = np.random.default_rng(0).normal(size=(2, 20, 3))
with qstream.core.compiler.plain_python():
    fields = qstream.Pipeline({"a": {"task": "identify"}}).run({"x": x, "d": d})["a/stream"].fields
np.testing.assert_allclose(fields["squared_error"], abs(fields["error"]) ** 2)
assert fields["squared_error"][-1].all()
"""


def test_the_example_of_a_new_output_applies_and_works(tmp_path):
    shutil.copytree(ROOT / "qstream", tmp_path / "qstream", ignore=shutil.ignore_patterns("*.nbc"))
    ((folder, diff),) = (e for e in files_of(DOCS / "architecture.md").items() if "/" in e[0])
    for hunk in diff.split("--- ")[1:]:
        name, *lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        path = tmp_path / folder / name.strip()
        assert path.read_text("utf-8").count(old) == 1, old
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    subprocess.run([sys.executable, "-c", NEW_OUTPUT], cwd=tmp_path, check=True)
