"""Every spelling in the migration tables is executed.

A table's columns are `| Old name | Oarlock | Differences |`, and the second is one Python expression in backticks. It
may use what its section's ```python blocks define. Graph values among its results run on the reference back end, with
each run-time size 4, floats between 0 and 1, and integers 0 or 1.
"""

import re

import numpy as np
import pytest

import oarlock as ok
from tests.old_folder import write_old_folder
from tests.test_docs import ROOT

SECTIONS = re.split(r"^## ", (ROOT / "docs" / "migrating.md").read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]


def examples(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def rows(text):
    """The first two cells of each row."""
    tables = re.findall(r"^\| *Old name *\|.*\n\|.*\n((?:\|.*\n?)+)", text, re.MULTILINE)
    lines = [re.split(r"(?<!\\)\|", line) for table in tables for line in table.splitlines()]
    return [(old.strip(), new.strip().replace(r"\|", "|")) for _, old, new, *_ in lines]


def graph_values(result):
    if isinstance(result, ok.data.Reader | ok.data.ArrayBatches):  # A reader does nothing until it is read.
        assert list(result)
    if isinstance(result, dict | list | tuple):
        parts = result.values() if isinstance(result, dict) else result
        return [value for part in parts for value in graph_values(part)]
    return [result] if isinstance(result, ok.Value) else []


def drawn(x, generator):
    shape = [size if isinstance(size, int) else 4 for size in x.shape]
    return generator.uniform(0.1, 0.9, shape) if x.dtype.startswith("float") else generator.integers(0, 2, shape)


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.partition("\n")[0])
def test_a_section_has_tables(section):
    assert rows(section)


@pytest.mark.parametrize(
    ("section", "spelling"),
    [pytest.param(section, new, id=old) for section in SECTIONS for old, new in rows(section)],
)
def test_a_spelling_runs(section, spelling, tmp_path, monkeypatch):
    assert re.fullmatch("`[^`]+`", spelling), "wants one expression in backticks"
    monkeypatch.chdir(tmp_path)
    if '"old' in spelling:
        write_old_folder(tmp_path / "old")
    names = {"__name__": "__main__"}
    with ok.namespace():
        for example in examples(section):
            exec(compile(example, "migrating.md", "exec"), names)
        values = graph_values(eval(spelling.strip("`"), names))
    # The section's inputs are outputs too, so that a value may take a run-time size from one that it does not read.
    given = [x for x in names.values() if isinstance(x, ok.Value) and x.node.op.kind == "input"]
    for training in (False, True) if values else ():
        program = ok.Program({str(place): value for place, value in enumerate(values + given)}, training=training)
        generator = np.random.default_rng(0)
        feeds = {name: drawn(x, generator) for name, x in program.inputs.items()}
        for result in ok.Executor("reference").run(program, feeds).values():
            assert np.isfinite(result).all()
