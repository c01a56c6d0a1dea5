"""Every example in the README and the manual runs."""

import doctest
import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^```(python|pycon)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))],
    ids=lambda p: p.name,
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_code_on_a_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code, shown in BLOCK.findall(page.read_text("utf-8")):
        if "onnx" in code and not can_export():
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
            if shown:
                assert_same_figures(printed, shown)
            continue
        code = re.sub(r"(?m)^$(?=\n)", "<BLANKLINE>", code)
        examples = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
        assert not doctest.DocTestRunner().run(examples, clear_globs=False).failed
        names = examples.globs


def can_export():
    """skl2onnx lags behind scikit-learn, and cannot be imported beside the newest."""
    try:
        import_module("skl2onnx")
    except ImportError:
        return False
    return True


def assert_same_figures(printed, shown):
    """Allow each number the drift that other library versions bring, and no more."""
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
    for found, expected in zip(*map(NUMBER.findall, (printed, shown)), strict=True):
        last_digit = 10.0 ** -len(expected.partition(".")[2])
        assert float(found) == pytest.approx(
            float(expected), rel=0.05, abs=2 * last_digit
        )


@pytest.mark.parametrize(
    "script", sorted(ROOT.glob("docs/examples/*.py")), ids=lambda script: script.stem
)
def test_an_example_script(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script)
    shown = script.with_suffix(".txt").read_text("utf-8")
    assert_same_figures(capsys.readouterr().out, shown)
    drawn = [picture.name for picture in tmp_path.glob("*.png")]
    assert drawn == [p.name for p in ROOT.glob(f"docs/images/{script.stem}.png")]


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    links = re.findall(r"\]\(([^)#]+)", PAGES[0].read_text("utf-8"))
    targets = {ROOT / link for link in links}
    assert all(target.exists() for target in targets)
    assert set(PAGES[1:]) - targets == {
        ROOT / "docs/index.md",
        ROOT / "docs/changelog.md",
    }
