"""Declared versions are tested, and a missing or clashing package is named."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.svm import SVC

from skcombine import Combiner, VotingCombiner, rules
from skcombine.export import to_onnx
from tests.pools import noisy_data, pool

ROOT = Path(__file__).parents[1]
X, Y = noisy_data(90)


def test_every_lower_bound_is_among_the_oldest_versions_that_ci_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    del extras["dev"]
    declared = " ".join(map(" ".join, [project["dependencies"], *extras.values()]))
    pinned = (ROOT / ".ci/oldest.txt").read_text("utf-8")

    def versions(text, sign):
        found = re.findall(rf"([\w-]+){sign}([\d.]+)", text)
        return {name: re.sub(r"(\.0)+$", "", number) for name, number in found}

    assert versions(declared, ">=") == versions(pinned, "==") != {}


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("is_kernel", [False, True])
@pytest.mark.parametrize("container", [pa.table, pa.record_batch])
def test_arrow_is_cut_as_an_array_is(container, is_kernel):
    rows = X @ X.T if is_kernel else X
    members = [("svc", SVC(kernel="precomputed"))] if is_kernel else pool()
    table = container({f"x{index}": column for index, column in enumerate(rows.T)})
    weights = 1.0 + np.arange(90) % 2
    combiner = Combiner(members, rules.NaiveBayes(), cv=2)
    expected = combiner.fit(rows, Y, sample_weight=weights).predict_proba(rows)
    combiner.fit(table, pa.array(Y), sample_weight=pa.chunked_array([weights]))
    assert_allclose(combiner.predict_proba(table), expected)


@pytest.mark.parametrize("package", ["skl2onnx", "onnxruntime"])
def test_a_missing_extra_is_named(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf"needs {package}\..*checkout\[onnx\]"):
        to_onnx(VotingCombiner(pool()), X)


@pytest.mark.parametrize("code", ["from sklearn import Removed", "(0).removed"])
def test_a_clash_of_versions_is_not_blamed_on_a_member(code, tmp_path, monkeypatch):
    (tmp_path / "skl2onnx.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "skl2onnx", raising=False)
    message = rf"skl2onnx.* beside scikit-learn {sklearn.__version__}.*emoved"
    with pytest.raises(ImportError, match=message):
        to_onnx(VotingCombiner(pool()).fit(X, Y), X)


def test_importing_loads_nothing_of_onnx():
    program = "import sys, skcombine; skcombine.export.to_onnx; print(*sys.modules)"
    assert b"onnx" not in subprocess.check_output([sys.executable, "-c", program])
