"""The cache saves fits, and never gives a stale result."""

import os
import shutil
import subprocess
import sys
from functools import partial, wraps
from importlib import import_module
from types import ModuleType

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeClassifier

from skcombine import SoftVoteCombiner, VotingCombiner, WeightedVoteCombiner
from skcombine.exceptions import QualityWarning
from skcombine.metrics import make_reject_scorer
from tests.pools import STEPS, Column, Spy, noisy_data, pool

Y = STEPS.ravel()
FIT_IN_A_PROCESS = """
import os, sys
from sklearn import naive_bayes
from skcombine import WeightedVoteCombiner
from tests.pools import noisy_data, pool

if sys.argv[2] == "die":
    check, calls = naive_bayes._check_partial_fit_first_call, iter(range(3))
    naive_bayes._check_partial_fit_first_call = lambda *a, **k: (
        os._exit(9) if next(calls, None) is None else check(*a, **k)
    )
print(WeightedVoteCombiner(pool(), memory=sys.argv[1]).fit(*noisy_data()).weights_)
"""
PACKAGE = """
import threading
import numpy as np
from sklearn.dummy import DummyClassifier

FITS = []
KEPT = {"lambda": lambda: 0, "lock": threading.Lock(), "array": np.ones(10_000)}

class Counted(DummyClassifier):
    def __init__(self, keep=None):
        super().__init__()
        self.keep = keep

    def fit(self, X, y, hint=None):
        FITS.append(len(X))
        self.kept_ = KEPT.get(self.keep)
        return super().fit(X, y)

class Down(Counted):
    def predict(self, X):
        raise OSError("no connection")
"""


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("environment") / "site-packages"
    (folder / "counted-1.0.dist-info").mkdir(parents=True)
    (folder / "counted.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("counted", None)


@pytest.fixture
def installed(site):
    """An installed package, whose estimator counts its fits."""
    return import_module("counted")


@pytest.mark.filterwarnings("error:memory is not used")
@pytest.mark.parametrize(
    "form", [str, lambda path: path, lambda p: joblib.Memory(p, verbose=0)]
)
def test_a_search_fits_each_member_once_a_fold(tmp_path, form, installed):
    members = [("a", installed.Counted())]
    weighted = WeightedVoteCombiner(members, cv=2, memory=form(tmp_path))
    grid = {"alpha": [None, 0.5, 0.9], "smoothing": [1, 2]}
    search = GridSearchCV(
        weighted, grid, cv=3, scoring=make_reject_scorer(reject_cost=0.1)
    )
    search.fit(np.arange(30)[:, None], Y)
    assert len(installed.FITS) == (3 + 1) * (2 + 1)


@pytest.mark.parametrize(
    ("params", "data"),
    [
        ({}, {"X": noisy_data()[0][::-1]}),
        ({}, {"y": noisy_data()[1][::-1]}),
        ({}, {"sample_weight": np.arange(200)}),
        ({}, {"groups": np.arange(200) % 7}),
        ({"cv": KFold(5, shuffle=True, random_state=0)}, {}),
        ({"tree__max_depth": 1}, {}),
        ({"random_state": 1}, {}),
        ({"classes": [-5]}, {}),
    ],
    ids=["X", "y", "weights", "groups", "splits", "member", "seed", "classes"],
)
def test_a_change_is_never_served_from_the_cache(tmp_path, params, data):
    X, y = noisy_data()
    members = [*pool()[1:], ("extra", ExtraTreeClassifier())]
    cached = WeightedVoteCombiner(members, memory=tmp_path, random_state=0).fit(X, y)
    before = cached.predict_support(X)
    cached.set_params(**params).fit(**{"X": X, "y": y} | data)
    fresh = clone(cached).set_params(memory=None).fit(**{"X": X, "y": y} | data)
    assert_array_equal(cached.predict_support(X), fresh.predict_support(X))
    assert not np.array_equal(cached.predict_support(X), before)


def test_labels_and_probabilities_do_not_share_fold_entries(tmp_path):
    X, y = noisy_data()
    WeightedVoteCombiner(pool(), memory=tmp_path).fit(X, y)
    cached, fresh = (
        SoftVoteCombiner(pool(), rule="learned", memory=memory).fit(X, y)
        for memory in (tmp_path, joblib.Memory(None))
    )
    assert_array_equal(cached.predict_support(X), fresh.predict_support(X))


class Editable(Spy):
    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.filterwarnings("ignore:memory is not used")
def test_edited_code_is_not_served_from_the_cache(tmp_path, monkeypatch):
    weighted = WeightedVoteCombiner([("a", Editable())], memory=tmp_path)
    y = np.minimum(Y, 1)
    assert weighted.fit(STEPS, y).accuracies_[0] == 1 / 3
    monkeypatch.setattr(Editable, "predict", lambda self, X: np.ones(len(X)))
    assert weighted.fit(STEPS, y).accuracies_[0] == 2 / 3


@pytest.mark.filterwarnings("ignore:memory is not used")
def test_trained_members_are_never_cached(tmp_path):
    judge = Column(0)
    weighted = WeightedVoteCombiner([("judge", judge), ("a", Spy())], memory=tmp_path)
    weighted.fit(STEPS, Y).fit(STEPS, Y)
    assert judge.rows_asked == [30, 30]


def test_equal_unseeded_trees_stay_different(tmp_path):
    X, y = noisy_data()
    vote = VotingCombiner(
        [(f"t{i}", ExtraTreeClassifier()) for i in range(9)], memory=tmp_path
    )
    first, again = (vote.fit(X[:99], y[:99]).transform(X) for _ in range(2))
    assert len(np.unique(first.T, axis=0)) == 9
    assert_array_equal(first, again)


def test_what_cannot_be_pickled_is_fitted_with_a_warning(tmp_path):
    member = make_pipeline(FunctionTransformer(lambda X: X), ExtraTreeClassifier())
    with pytest.warns(UserWarning, match="memory is not used for member 'a'"):
        vote = VotingCombiner([("a", member)], memory=tmp_path).fit(STEPS, Y)
    assert_array_equal(vote.predict(STEPS), Y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pattern", ["*.pkl", "*.*"])
@pytest.mark.parametrize("kept", [0, 0.5, 13])
def test_a_truncated_entry_is_made_again(tmp_path, pattern, kept):
    X, y = noisy_data()
    weighted = WeightedVoteCombiner(pool(), cv=2, memory=tmp_path)
    expected = weighted.fit(X, y).predict_support(X)
    files = [path for path in tmp_path.rglob(pattern) if path.is_file()]
    assert len(files) >= 9
    for path in files:
        os.truncate(path, int(path.stat().st_size * kept) if kept < 1 else kept)
    assert_array_equal(clone(weighted).fit(X, y).predict_support(X), expected)


def test_processes_share_a_cache_that_a_killed_fit_left(tmp_path, pytestconfig):
    def start(fate):
        command = [sys.executable, "-c", FIT_IN_A_PROCESS, tmp_path, fate]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=pytestconfig.rootpath
        )

    with start("die") as killed:
        assert killed.wait() == 9
    assert 0 < len(list(tmp_path.rglob("*.pkl"))) < 18
    expected = f"{WeightedVoteCombiner(pool()).fit(*noisy_data()).weights_}\n"
    assert [process.communicate()[0] for process in [start("a"), start("b")]] == [
        expected
    ] * 2
    assert len(list(tmp_path.rglob("*.pkl"))) == 18


COLUMN = 0


def helper():
    return COLUMN


def pick(X, shift=0):
    return X[:, [helper() + shift]]


@pytest.mark.parametrize("function", [pick, partial(pick)])
@pytest.mark.parametrize(
    ("target", "value"),
    [("COLUMN", 1), ("helper", lambda: 1), ("pick.__defaults__", (1,))],
)
@pytest.mark.filterwarnings("ignore:memory is not used")
def test_what_a_function_depends_on_is_in_the_key(
    tmp_path, monkeypatch, function, target, value
):
    X = np.column_stack([Y, -Y])
    member = make_pipeline(FunctionTransformer(function), ExtraTreeClassifier())
    vote = VotingCombiner([("a", member)], memory=tmp_path).fit(X, Y)
    monkeypatch.setattr(f"{__name__}.{target}", value)
    assert vote.score(X, Y) < 1
    assert vote.fit(X, Y).score(X, Y) == 1


@pytest.mark.parametrize(("keep", "n_fits"), [("lambda", 1), ("lock", 2)])
def test_a_member_that_pickles_only_before_its_fit(tmp_path, installed, keep, n_fits):
    vote = VotingCombiner([("a", installed.Counted(keep))], memory=tmp_path)
    assert not vote.fit(STEPS, Y).fit(STEPS, Y).predict(STEPS).any()
    assert len(installed.FITS) == n_fits


def test_a_scripts_own_class_is_fitted_by_workers(tmp_path):
    script = (
        "from sklearn.naive_bayes import GaussianNB\n"
        "from skcombine import VotingCombiner\n"
        "class Own(GaussianNB): pass\n"
        "vote = VotingCombiner([('a', Own()), ('b', Own())], memory='.', n_jobs=2)\n"
        "print([vote.fit([[0], [1]], [0, 1]).score([[0], [1]], [0, 1]) for _ in 'ab'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert printed.strip() == b"[1.0, 1.0]"
    assert not list(tmp_path.rglob("*.pkl"))


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.MemberWarning")
def test_a_failure_is_not_cached(tmp_path, installed):
    members = [("down", installed.Down()), ("bayes", GaussianNB())]
    weighted = WeightedVoteCombiner(members, on_error="missing", memory=tmp_path)
    weighted.fit(STEPS, Y)
    with pytest.raises(OSError, match="no connection"):
        weighted.set_params(on_error="raise").fit(STEPS, Y)


class Own:
    def method(self):
        return 0


class Hidden:
    def __reduce__(self):
        return "HIDDEN"


HIDDEN = Hidden()


@pytest.mark.parametrize(
    "code",
    [
        pick,
        partial(pick),
        Own,
        Own(),
        Own().method,
        HIDDEN,
        {Own: 0, int: 1},
        np.array([Own()]),
    ],
    ids=["function", "partial", "class", "object", "method", "hidden", "key", "array"],
)
def test_own_code_is_found_wherever_it_is_held(tmp_path, installed, code):
    member = make_pipeline(
        FunctionTransformer(inv_kw_args={"held": code}), GaussianNB()
    )
    with pytest.warns(QualityWarning, match=f"member 'a' .*{__name__}"):
        VotingCombiner([("a", member)], memory=tmp_path).fit(STEPS, Y)
    vote = VotingCombiner([("a", installed.Counted())], memory=tmp_path)
    with pytest.warns(QualityWarning, match=f"member 'a' .*{__name__}"):
        vote.fit(STEPS, Y, a__hint=[code])
    assert not list(tmp_path.rglob("*.pkl"))


def test_own_code_in_the_data_is_not_cached(tmp_path):
    vote = VotingCombiner([("a", DummyClassifier())], memory=tmp_path)
    with pytest.warns(QualityWarning, match="memory is not used for X"):
        vote.fit(np.full((30, 1), Own()), Y)
    assert not list(tmp_path.rglob("*.pkl"))


def test_one_warning_names_the_members_left_out(tmp_path, installed, fits):
    members = [("a", Spy()), ("b", installed.Counted()), ("c", Spy())]
    vote = VotingCombiner(members, memory=tmp_path)
    for _ in range(2):
        with pytest.warns(QualityWarning, match="'a' .*tests.pools.*'c'") as caught:
            vote.fit(STEPS, Y)
        assert len(caught) == 1
    assert (len(fits), len(installed.FITS)) == (4, 1)


@pytest.mark.parametrize("form", ["path", "link", "standard name"])
def test_an_editable_install_is_not_cached(tmp_path, site, monkeypatch, form):
    name = "colorsys" if form == "standard name" else "editable"
    source = tmp_path / f"{name}.py"
    source.write_text(PACKAGE)
    if form == "link":
        (site / source.name).symlink_to(source)
    monkeypatch.syspath_prepend(site if form == "link" else tmp_path)
    monkeypatch.delitem(sys.modules, name, raising=False)
    vote = VotingCombiner([("a", import_module(name).Counted())], memory=tmp_path)
    with pytest.warns(QualityWarning, match=f"code from '{name}'"):
        vote.fit(STEPS, Y).fit(STEPS, Y)
    assert len(sys.modules.pop(name).FITS) == 2


def test_a_notebooks_class_is_not_cached(tmp_path, monkeypatch, installed):
    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec("from counted import Counted\nclass Own(Counted): pass", vars(notebook))
    vote = VotingCombiner([("a", notebook.Own())], memory=tmp_path)
    with pytest.warns(QualityWarning, match="code from '__main__'"):
        vote.fit(STEPS, Y).fit(STEPS, Y)
    assert len(installed.FITS) == 2


def test_a_patched_method_neither_reads_nor_writes_the_cache(tmp_path, installed):
    weighted = WeightedVoteCombiner([("a", installed.Counted())], memory=tmp_path)
    y = np.minimum(Y, 1)
    assert weighted.fit(STEPS, y).accuracies_[0] == 2 / 3
    patched = wraps(DummyClassifier.predict)(lambda self, X: np.zeros(len(X)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DummyClassifier, "predict", patched)
        with pytest.warns(QualityWarning, match=__name__):
            assert weighted.fit(STEPS, y).accuracies_[0] == 1 / 3
    assert weighted.fit(STEPS, y).accuracies_[0] == 2 / 3


@pytest.mark.parametrize(
    "change",
    [
        lambda site: (site / "dependency-2.0.dist-info").mkdir(),
        lambda site: os.utime(site / "counted-1.0.dist-info", (0, 0)),
        lambda site: shutil.rmtree(site / "counted-1.0.dist-info"),
        lambda site: os.utime(site / "counted.py", (0, 0)),
    ],
    ids=["install", "reinstall", "remove", "edit"],
)
def test_a_change_to_the_packages_means_a_refit(tmp_path, site, installed, change):
    vote = VotingCombiner([("a", installed.Counted())], memory=tmp_path).fit(STEPS, Y)
    change(site)
    vote.fit(STEPS, Y).fit(STEPS, Y)
    assert len(installed.FITS) == 2


def test_another_configuration_means_a_refit(tmp_path, installed):
    vote = VotingCombiner([("a", installed.Counted())], memory=tmp_path).fit(STEPS, Y)
    with config_context(transform_output="pandas"):
        vote.fit(STEPS, Y)
    assert len(installed.FITS) == 2


def test_a_fit_by_old_code_is_not_kept_for_the_upgrade(tmp_path, site, pytestconfig):
    script = (
        "import counted, os, sys\n"
        "from skcombine import VotingCombiner\n"
        "vote = VotingCombiner([('a', counted.Counted())], memory=sys.argv[1])\n"
        "for record in sys.argv[2:]: os.mkdir(record)\n"
        "vote.fit([[0], [1]], [0, 1])\n"
        "print(len(counted.FITS))"
    )
    paths = os.pathsep.join(map(str, [site, pytestconfig.rootpath]))
    n_fits = [
        subprocess.check_output(
            [sys.executable, "-c", script, tmp_path, *upgrade],
            env=os.environ | {"PYTHONPATH": paths},
        )
        for upgrade in ([site / "counted-2.0.dist-info"], [], [])
    ]
    assert list(map(int, n_fits)) == [1, 1, 0]


@pytest.mark.filterwarnings("error:memory is not used")
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames_library_functions_and_combiners_are_cached(tmp_path, library):
    X = pytest.importorskip(library).DataFrame({"a": np.arange(30.0), "b": Y})
    members = [
        ("log", make_pipeline(FunctionTransformer(partial(np.log1p)), GaussianNB())),
        ("inner", WeightedVoteCombiner(pool())),
    ]
    VotingCombiner(members, memory=tmp_path).fit(X, Y).fit(X, Y)
    assert len(list(tmp_path.rglob("*.pkl"))) == 2


def test_an_entry_damaged_inside_is_replaced(tmp_path, installed):
    members = [("a", installed.Counted("array"))]
    vote = VotingCombiner(members, memory=tmp_path).fit(STEPS, Y)
    (entry,) = tmp_path.rglob("*.pkl")
    with entry.open("r+b") as file:
        file.seek(40_000)
        file.write(bytes(4096))
    for _ in range(2):
        assert vote.fit(STEPS, Y).estimators_[0].kept_.all()
        assert len(installed.FITS) == 2
