"""Where validation votes come from, and who gets which fit parameter."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from skcombine import NaiveBayesCombiner, VotingCombiner, WeightedVoteCombiner
from tests.pools import STEPS, Spy, each_combiner, each_learned, noisy_data, pool

Y = STEPS.ravel()
ROWS = np.arange(30)[:, None]


@pytest.mark.parametrize(
    ("cv", "n_votes"),
    [
        (4, 200),
        (None, 200),
        ("auto", 200),
        (0.3, 60),
        (0.001, 3),
        ("train", 200),
        (TimeSeriesSplit(3), 150),
    ],
)
def test_how_many_votes_each_form_gives(cv, n_votes):
    X, y = noisy_data()
    bayes = NaiveBayesCombiner(pool(), cv=cv).fit(X, y)
    assert_array_equal(bayes.confusion_matrices_.sum(axis=(1, 2)), [n_votes] * 3)
    assert_array_equal(bayes.estimators_[1].theta_, GaussianNB().fit(X, y).theta_)


@pytest.mark.parametrize(
    "form", [lambda splitter, X: splitter, lambda s, X: s.split(X)]
)
def test_overlapping_splits_equal_a_loop(form):
    X, y = noisy_data()
    splitter = ShuffleSplit(3, test_size=0.4, random_state=0)
    expected = sum(
        confusion_matrix(y[test], GaussianNB().fit(X[train], y[train]).predict(X[test]))
        for train, test in splitter.split(X)
    )
    bayes = NaiveBayesCombiner(pool(), cv=form(splitter, X)).fit(X, y)
    assert_array_equal(bayes.confusion_matrices_[1], expected)


@each_learned
@pytest.mark.parametrize("cv", [KFold(2, shuffle=True), 0.5])
def test_all_members_see_the_same_splits(combiner, cv, fits):
    combiner([("a", Spy()), ("b", Spy())], cv=cv).fit(ROWS, Y)
    seen = [fit["X"].tolist() for fit in fits]
    assert seen[::2] == seen[1::2]
    assert len(seen[-1]) == 15


def test_random_state_seeds_the_hold_out(fits):
    for seed in 0, 0, 1:
        WeightedVoteCombiner([("a", Spy())], cv=0.5, random_state=seed).fit(ROWS, Y)
    first, again, other = (fit["X"].tolist() for fit in fits[1::2])
    assert first == again != other


@each_learned
@pytest.mark.parametrize(
    "cv",
    [1, 0, 1.0, True, "loo", [], [([0], [])], [([0], [99])], [([0.5], [1])], [3]],
    ids=repr,
)
def test_bad_cv(combiner, cv, fits):
    with pytest.raises(ValueError, match="cv"):
        combiner([("a", Spy())], cv=cv).fit(STEPS, Y)
    assert not fits


@pytest.mark.parametrize("cv", ["auto", 5, 0.5])
@pytest.mark.parametrize("groups", [None, [0, 1, 2, 0, 1, 2, 3]])
def test_rare_classes(cv, groups, fits):
    bayes = NaiveBayesCombiner([("a", Spy())], cv=cv)
    with pytest.warns(UserWarning, match="rare classes .*'c'"):
        bayes.fit(ROWS[:7], [*"aaabbbc"], groups=groups)
    assert len(fits) == 1 + (1 if cv == 0.5 else 3)
    assert all("c" in fit["y"] for fit in fits)
    assert not bayes.confusion_matrices_[0, 2].any()


@pytest.mark.filterwarnings("ignore:The rare classes")
def test_groups_stay_whole_when_each_holds_a_rare_class(fits):
    WeightedVoteCombiner([("a", Spy())]).fit(ROWS[:4], [0, 1, 0, 2], groups=[*"xxyy"])
    assert sorted(fit["X"].ravel().tolist() for fit in fits[1:]) == [[0, 1], [2, 3]]


def near_copies():
    random, groups = np.random.default_rng(0), np.tile(np.arange(100), 5)
    X = random.normal(size=(100, 3))[groups] + random.normal(0, 1e-3, (500, 3))
    return X, random.integers(2, size=100)[groups], groups


def memoriser(**options):
    return WeightedVoteCombiner([("knn", KNeighborsClassifier(1))], **options)


@pytest.mark.parametrize("cv", ["auto", 5, 0.5, GroupKFold(3)])
@pytest.mark.parametrize("routing", [False, True])
def test_groups_stop_a_leak(cv, routing):
    X, y, groups = near_copies()
    assert memoriser(cv=5).fit(X, y).accuracies_[0] > 0.95
    with config_context(enable_metadata_routing=routing):
        model = memoriser(cv=cv, random_state=0).fit(
            X, y, groups=pd.Series(groups).map(str)
        )
    assert model.accuracies_[0] == pytest.approx(0.5, abs=0.15)


def test_groups_reach_a_nested_combiner_and_one_in_a_search():
    X, y, groups = near_copies()
    outer = VotingCombiner([("inner", make_pipeline(memoriser()))]).fit(
        X, y, groups=groups
    )
    assert outer.estimators_[0][-1].accuracies_[0] < 0.65
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(memoriser(), {"smoothing": [1]}, cv=GroupKFold(2))
        assert search.fit(X, y, groups=groups).best_estimator_.accuracies_[0] < 0.65


@pytest.mark.parametrize("groups", [[0] * 30, [0, 1], [0, None] * 15])
def test_bad_groups(groups):
    with pytest.raises(ValueError, match="groups"):
        memoriser().fit(STEPS, Y, groups=groups)


def test_a_trained_member_is_judged_on_all_rows():
    X, y = noisy_data()
    trained = GaussianNB().fit(X[:50], y[:50])
    bayes = NaiveBayesCombiner([("old", FrozenEstimator(trained)), pool()[2]], cv=0.25)
    old, new = bayes.fit(X, y).confusion_matrices_
    assert_array_equal(old, confusion_matrix(y, trained.predict(X)))
    assert new.sum() == 50


def test_a_trained_member_counts_each_row_once_however_often_it_is_tested():
    X, y = noisy_data()
    trained = GaussianNB().fit(X[:50], y[:50])
    cv = ShuffleSplit(4, test_size=0.5, random_state=0)
    bayes = NaiveBayesCombiner([("old", FrozenEstimator(trained)), pool()[2]], cv=cv)
    old, new = bayes.fit(X, y).confusion_matrices_
    assert_array_equal(old, confusion_matrix(y, trained.predict(X)))
    assert new.sum() == 4 * 100


@each_learned
def test_a_member_that_has_seen_the_rows_is_named(combiner):
    X, y = noisy_data(400)
    members = [
        ("seen", FrozenEstimator(DecisionTreeClassifier().fit(X[:200], y[:200])))
    ]
    model = combiner([*members, pool()[1]])
    with pytest.warns(UserWarning, match="'seen' may have seen"):
        model.fit(X[:200], y[:200])
    with warnings.catch_warnings(action="error"):
        model.fit(X[200:], y[200:])
        combiner(members).fit(X[:200], y[:200])


def test_weights_reach_the_fits_and_the_counts(fits):
    weight = pd.Series(np.arange(30.0), index=np.arange(30)[::-1])
    bayes = NaiveBayesCombiner([("a", Spy())], cv=2).fit(ROWS, Y, sample_weight=weight)
    assert len(fits) == 3
    for fit in fits:
        assert_array_equal(fit["sample_weight"], fit["X"].ravel())
    assert_array_equal(bayes.confusion_matrices_[0, :, 0], [45, 145, 245])
    assert_allclose(bayes.class_prior_, np.divide([45, 145, 245], 435))


@each_combiner
def test_a_refused_parameter_comes_with_a_way_out(combiner):
    model = combiner([("knn", KNeighborsClassifier())])
    with pytest.raises(TypeError, match=r"member 'knn' .*knn__sample_weight=None"):
        model.fit(STEPS, Y, sample_weight=Y + 1)
    model.fit(STEPS, Y, sample_weight=Y + 1, knn__sample_weight=None)
    with pytest.raises(TypeError, match=r"got 'hint', .*enable_metadata_routing"):
        model.fit(STEPS, Y, hint=1)


@each_combiner
def test_with_routing_each_member_gets_what_it_asks_for(combiner, fits):
    with config_context(enable_metadata_routing=True):
        members = [
            ("a", Spy().set_fit_request(sample_weight=True, hint="clue")),
            ("knn", KNeighborsClassifier()),
            ("old", FrozenEstimator(GaussianNB().fit(ROWS, Y))),
        ]
        model = make_pipeline(combiner(members))
        model.fit(ROWS, Y, sample_weight=ROWS.ravel(), clue=ROWS.ravel().tolist())
    assert fits
    for fit in fits:
        assert_array_equal(fit["sample_weight"], fit["X"].ravel())
        assert_array_equal(fit["hint"], fit["X"].ravel())


class Unaware:
    def fit(self, X, y, sample_weight=None):
        self.weight = sample_weight

    def predict(self, X):
        return X[:, 0]


@pytest.mark.parametrize(("request_", "total"), [(True, 60), (False, 30)])
def test_the_combiners_own_request_covers_its_counts(request_, total):
    with config_context(enable_metadata_routing=True):
        spy = Spy().set_fit_request(sample_weight=True)
        bayes = NaiveBayesCombiner([("plain", Unaware()), ("spy", spy)])
        bayes.set_fit_request(sample_weight=request_).fit(STEPS, Y, sample_weight=Y + 1)
    assert bayes.confusion_matrices_[0].sum() == total
    assert (bayes.estimators_[0].weight is not None) == request_


@pytest.mark.filterwarnings("ignore:The rare classes")
@pytest.mark.parametrize(
    ("cv", "n_rare", "groups"),
    [(5, 10, np.arange(150) // 10), (0.5, 10, np.arange(150) // 10), (0.8, 2, None)],
)
def test_no_class_is_ever_missing_from_training(cv, n_rare, groups, fits):
    rows = np.arange(150)[:, None]
    for seed in range(4):
        weighted = WeightedVoteCombiner([("a", Spy())], cv=cv, random_state=seed)
        weighted.fit(rows, rows.ravel() < n_rare, groups=groups)
    assert len(fits) >= 8
    assert all(len(set(fit["y"])) == 2 for fit in fits)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_that_ignores_groups_is_refused(routing):
    groups = np.arange(len(Y)) % 5
    with config_context(enable_metadata_routing=routing):
        with pytest.raises(ValueError, match=r"KFold.* ignores groups"):
            memoriser(cv=KFold(5)).fit(STEPS, Y, groups=groups)
        memoriser(cv=KFold(5)).fit(STEPS, Y, groups=np.sort(groups))  # none is split
