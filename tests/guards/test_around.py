"""Estimators around a member or the combiner, an X of their own form, and -1 in y."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    Judge,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
)
from skcombine.exceptions import LeakWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = make_classification(300, n_informative=5, n_classes=3, random_state=0)


@pytest.mark.parametrize(
    "wrap",
    [
        make_pipeline,
        FixedThresholdClassifier,
        lambda frozen: VotingCombiner([("a", frozen)]),
    ],
)
def test_a_leak_is_seen_through_a_wrapper(wrap):
    y = Y > 0
    tree = FrozenEstimator(DecisionTreeClassifier().fit(X, y))
    with pytest.warns(LeakWarning, match="'tree' may have seen"):
        Combiner([("tree", wrap(tree)), ("bayes", GaussianNB())]).fit(X, y)


def panel_of(kind, y):
    """Give members that know the labels y, and the X that they take."""
    models = {"a": GaussianNB().fit(X, y), "b": LogisticRegression().fit(X, y)}
    if kind == "stored":
        return "precomputed", np.column_stack([m.predict(X) for m in models.values()])
    if kind == "functions":
        return [(name, model.predict) for name, model in models.items()], X
    return [(name, FrozenEstimator(model)) for name, model in models.items()], X


each_kind = pytest.mark.parametrize("kind", ["frozen", "functions", "stored"])


@each_kind
@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("labels", [["a", "b", "c"], [1, 2, 3], [-1, 0, 1]], ids=str)
def test_an_outer_estimator_that_renumbers_y_is_named(labels, is_listed, kind):
    y = np.array(labels)[Y]
    members, rows = panel_of(kind, y)
    vote = VotingCombiner(members, classes=labels if is_listed else None)
    cause = r"^y has the labels 0, 1, 2, but .* renumbered y.* FrozenEstimator"
    with pytest.raises(ValueError, match=cause):
        StackingClassifier([("vote", vote)]).fit(rows, y)
    with pytest.raises(ValueError, match=cause):
        CalibratedClassifierCV(vote, ensemble=False).fit(rows, y)
    with pytest.raises(ValueError, match=cause):
        cross_val_predict(vote, rows, y, method="predict_proba")

    frozen = FrozenEstimator(vote.fit(rows[:100], y[:100]))
    for outer in StackingClassifier([("vote", frozen)]), CalibratedClassifierCV(frozen):
        assert outer.fit(rows[100:], y[100:]).score(rows, y) > 0.7
    members, rows = panel_of(kind, Y)
    numbered = StackingClassifier([("vote", VotingCombiner(members))])
    assert numbered.fit(rows, Y).score(rows, Y) > 0.7


PARTLY = np.where(np.arange(300) % 4, Y, -1)
UNLABELLED = "-1, but no member votes it"


@each_kind
@pytest.mark.parametrize("combiner", [Combiner, VotingCombiner])
def test_minus_one_that_no_member_votes_is_refused(combiner, kind):
    members, rows = panel_of(kind, Y)
    with pytest.raises(
        ValueError, match=UNLABELLED
    ):  # the vote asks no function in fit
        combiner(members).fit(rows, PARTLY).score(rows, PARTLY)
    model = combiner(members).fit(rows, Y)
    for method in model.refit_rule, model.score:
        with pytest.raises(ValueError, match=UNLABELLED):
            method(rows, PARTLY)

    gaps = np.where(PARTLY == -1, np.nan, PARTLY)
    is_right = model.fit(rows, gaps).predict(rows) == Y
    assert model.score(rows, gaps) == pytest.approx(is_right[PARTLY >= 0].mean())
    warnings.filterwarnings("ignore", "No member votes for -1")
    listed = combiner(members, classes=[-1, 0, 1, 2]).fit(rows, PARTLY)
    assert 0.5 < listed.refit_rule(rows, PARTLY).score(rows, PARTLY) < 0.75


@each_kind
@pytest.mark.parametrize(
    "wrap",
    [
        lambda c: TunedAlphaClassifierCV(c, reject_cost=0.3),
        lambda c: CascadeClassifier(c, max_changed=0.05),
    ],
)
def test_a_wrapper_does_not_make_a_class_of_minus_one(wrap, kind):
    members, rows = panel_of(kind, Y)
    with pytest.raises(ValueError, match=UNLABELLED):
        wrap(Combiner(members)).fit(rows, PARTLY)
    with pytest.raises(ValueError, match=UNLABELLED):
        wrap(FrozenEstimator(Combiner(members).fit(rows, Y))).fit(rows, PARTLY)
    members, rows = panel_of(kind, Y - 1)
    assert wrap(Combiner(members)).fit(rows, Y - 1).classes_.tolist() == [-1, 0, 1]


@each_kind
@pytest.mark.parametrize("combiner", [Combiner, VotingCombiner])
@pytest.mark.parametrize("y", [Y - 1, np.where(Y > 0, 1, -1)], ids=["three", "two"])
def test_minus_one_that_is_a_class(y, combiner, kind):
    members, rows = panel_of(kind, y)
    model = combiner(members).fit(rows, y).refit_rule(rows, y)
    assert model.score(rows, y) == pytest.approx(np.mean(model.predict(rows) == y))


@each_kind
@pytest.mark.parametrize("combiner", [Combiner, VotingCombiner])
@pytest.mark.filterwarnings("ignore:The rare classes")
def test_a_rare_minus_one_that_gets_no_vote_is_scored_as_any_class(combiner, kind):
    members, rows = panel_of(kind, Y)
    minus_one, other = (
        cross_val_score(
            combiner(members),
            rows,
            np.where(np.arange(300) < 5, label, Y),
            error_score="raise",
        )
        for label in (-1, -2)
    )
    assert_array_equal(minus_one, other)


@each_kind
def test_a_certificate_around_the_plain_vote_refuses_minus_one(kind):
    members, rows = panel_of(kind, Y)
    certified = CertifiedAlphaClassifier(VotingCombiner(members), random_state=0)
    with pytest.raises(ValueError, match=UNLABELLED):
        certified.fit(rows, PARTLY)


def test_checking_minus_one_asks_no_member_twice():
    asked = []
    judge = Judge(lambda row: asked.append(row) or row % 3 - 1)
    rows = list(range(30))
    vote = VotingCombiner([("judge", judge)]).fit(rows, [-1, 0, 1] * 10)
    assert vote.score(rows, [-1, 0, 1] * 10) == 1
    assert sorted(asked) == rows


def as_series(rows):
    index = pd.MultiIndex.from_product(map(range, rows.shape))
    return pd.DataFrame({"value": rows.ravel()}, index)


#: How to put rows in a form whose length is not their number, and how to get them back.
FORMS = {
    "dict": (lambda rows: dict(enumerate(rows.T)), lambda X: np.c_[*X.values()]),
    "inputs": (lambda rows: [rows[:, :5], rows[:, 5:]], np.hstack),
    "panel": (as_series, lambda X: X.unstack().to_numpy()),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_plain_votes_take_an_x_that_only_members_can_count(form):
    pack, unpack = FORMS[form]
    models = GaussianNB(), LogisticRegression(), DecisionTreeClassifier(random_state=0)
    members = [
        (type(model).__name__, make_pipeline(FunctionTransformer(unpack), model))
        for model in models
    ]
    train, test, y = pack(X[:200]), pack(X[200:]), Y[:200]
    theirs = VotingClassifier(members, voting="soft").fit(train, y)
    soft = SoftVoteCombiner(members).fit(train, y)
    assert_allclose(soft.predict_proba(test), theirs.predict_proba(test), atol=1e-6)

    theirs = VotingClassifier(members).fit(train, y)
    for options in {}, {"early_exit": True}, {"n_jobs": 2}:
        vote = VotingCombiner(members, tie_break="first", **options).fit(train, y)
        assert_array_equal(vote.predict(test), theirs.predict(test))
    assert vote.score(test, Y[200:]) == pytest.approx(theirs.score(test, Y[200:]))
    assert_array_equal(vote.transform(test), theirs.transform(test))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        vote.score(test, y)
    with pytest.raises((TypeError, ValueError), match=r"list of rows|inconsistent"):
        Combiner(members).fit(train, y)  # its folds would have to cut X
    with pytest.raises((TypeError, ValueError), match=r"list of rows|inconsistent"):
        clone(vote).fit_transform(train, y)


def test_members_must_agree_on_the_rows_of_such_an_x():
    members = [("all", lambda X: X["a"]), ("short", lambda X: X["a"][1:])]
    vote = VotingCombiner(members, classes=[0, 1]).fit({"a": [0, 1, 1]})
    with pytest.raises(ValueError, match=r"'short' gave an output of shape \(2,\)"):
        vote.predict({"a": [0, 1, 1]})
