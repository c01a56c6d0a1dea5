"""The cache saves fits, and never gives a stale result."""

import os
import subprocess
import sys
import threading
from functools import partial

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import ExtraTreeClassifier

from skcombine import SoftVoteCombiner, VotingCombiner, WeightedVoteCombiner
from skcombine.metrics import make_reject_scorer
from tests.pools import STEPS, Column, Spy, noisy_data, pool

Y = STEPS.ravel()
FIT_IN_A_PROCESS = """
import os, sys
from sklearn.naive_bayes import GaussianNB
from skcombine import WeightedVoteCombiner
from tests.pools import noisy_data, pool

if sys.argv[2] == "die":
    fit, calls = GaussianNB._partial_fit, iter(range(3))
    GaussianNB._partial_fit = lambda *a, **k: (
        os._exit(9) if next(calls, None) is None else fit(*a, **k)
    )
print(WeightedVoteCombiner(pool(), memory=sys.argv[1]).fit(*noisy_data()).weights_)
"""


@pytest.mark.parametrize(
    "form", [str, lambda path: path, lambda p: joblib.Memory(p, verbose=0)]
)
def test_a_search_fits_each_member_once_a_fold(tmp_path, form, fits):
    weighted = WeightedVoteCombiner([("a", Spy())], cv=2, memory=form(tmp_path))
    grid = {"alpha": [None, 0.5, 0.9], "smoothing": [1, 2]}
    search = GridSearchCV(
        weighted, grid, cv=3, scoring=make_reject_scorer(reject_cost=0.1)
    )
    search.fit(np.arange(30)[:, None], Y)
    assert len(fits) == (3 + 1) * (2 + 1)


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


def test_edited_code_is_not_served_from_the_cache(tmp_path, monkeypatch):
    weighted = WeightedVoteCombiner([("a", Editable())], memory=tmp_path)
    y = np.minimum(Y, 1)
    assert weighted.fit(STEPS, y).accuracies_[0] == 1 / 3
    monkeypatch.setattr(Editable, "predict", lambda self, X: np.ones(len(X)))
    assert weighted.fit(STEPS, y).accuracies_[0] == 2 / 3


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
def test_what_a_function_depends_on_is_in_the_key(
    tmp_path, monkeypatch, function, target, value
):
    X = np.column_stack([Y, -Y])
    member = make_pipeline(FunctionTransformer(function), ExtraTreeClassifier())
    vote = VotingCombiner([("a", member)], memory=tmp_path).fit(X, Y)
    monkeypatch.setattr(f"{__name__}.{target}", value)
    assert vote.score(X, Y) < 1
    assert vote.fit(X, Y).score(X, Y) == 1


class Keeper(Spy):
    def fit(self, X, y):
        self.kept_ = threading.Lock() if self.tag else lambda: 0
        return super().fit(X, y)


@pytest.mark.parametrize(("tag", "n_fits"), [(0, 1), (1, 2)], ids=["lambda", "lock"])
def test_a_member_that_pickles_only_before_its_fit(tmp_path, fits, tag, n_fits):
    vote = VotingCombiner([("a", Keeper(tag))], memory=tmp_path)
    assert not vote.fit(STEPS, Y).fit(STEPS, Y).predict(STEPS).any()
    assert len(fits) == n_fits


def test_a_scripts_own_class_is_cached_by_workers(tmp_path):
    script = (
        "from sklearn.naive_bayes import GaussianNB\n"
        "from skcombine import VotingCombiner\n"
        "class Own(GaussianNB): pass\n"
        "vote = VotingCombiner([('a', Own()), ('b', Own())], memory='.', n_jobs=2)\n"
        "print([vote.fit([[0], [1]], [0, 1]).score([[0], [1]], [0, 1]) for _ in 'ab'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert printed.strip() == b"[1.0, 1.0]"
