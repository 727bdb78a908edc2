import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("folder", "barred"),
    [("tests", "benchmarks"), ("testbed", "benchmarks|tests"), ("qstream", "benchmarks|testbed")],
)
def test_a_folder_does_not_import_those_that_build_on_it(folder, barred):
    statement = re.compile(rf"^\s*(from|import) ({barred})\b", re.MULTILINE)
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    assert [path for path in files if statement.search(path.read_text(encoding="utf-8"))] == []
