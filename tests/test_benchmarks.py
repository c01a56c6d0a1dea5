"""Every part of every benchmark runs on tiny input, and prints figures."""

import re
import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"
SHARED = {"harness", "loader"}
SCRIPTS = sorted({path.stem for path in FOLDER.glob("*.py")} - SHARED)


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a script as a command. Give its names, and what it printed."""
    monkeypatch.syspath_prepend(FOLDER)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        names = runpy.run_path(str(FOLDER / f"{script}.py"), run_name="__main__")
        return names, capsys.readouterr().out

    return run


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_part_prints_figures(run, script):
    names, printed = run(script, "--tiny")
    sections = dict(part.split("\n", 1) for part in printed.split("\n== ")[1:])
    assert list(sections) == [part.__name__ for part in names["PARTS"]]
    for name, text in sections.items():
        if "needs the extra `onnx`" not in text:
            assert "skipped" not in text, name
            assert re.search(r"  \d+(\.\d+)?\b", text), name
    assert not set(SCRIPTS) & set(sys.modules)  # no script imports another


def test_a_part_without_its_data_is_skipped_by_name(run, tmp_path):
    _, printed = run("labels", "crowds", "--data", str(tmp_path))
    assert "== crowds\nskipped: it needs --data FOLDER, with crowd/" in printed


def test_the_sweep_times_two_checkouts(run):
    _, printed = run("sweep", "releases", "--tiny", "--against", str(FOLDER.parent))
    assert re.search(r"VoteTable.align( +\d+\.\d){4}\n", printed)
