"""Deciding by expected cost, against the Bayes decision on known probabilities."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from skcombine import (
    LeastCostClassifierCV,
    SoftVoteCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine.metrics import make_reject_scorer, reject_cost_score
from skcombine.theory import simulate_votes
from tests.pools import STEPS, Spy

Y = STEPS.ravel()
COSTS = np.array([[0, 1, 1], [8, 0, 8], [1, 3, 0]])
FORMS = [
    COSTS,
    COSTS.tolist(),
    {1: 8, (2, 1): 3},
    {(1, 0): 8, (1, 2): 8, (2, 1): 3, 2: 1},
    pd.DataFrame(COSTS).iloc[::-1, [1, 0, 2]],
]


def overconfident_scores(n_rows, seed):
    """Give a distorted member's scores, y, and the true probabilities."""
    random = np.random.default_rng(seed)
    logits = random.normal([0, -2, 0], 1.5, (n_rows, 3))
    proba = softmax(logits, axis=1)
    y = random.multinomial(1, proba).argmax(axis=1)
    return softmax(2 * logits + [0, 1, -1], axis=1), y, proba


@pytest.mark.parametrize("error_cost", FORMS)
@pytest.mark.parametrize("reject_cost", [None, 0.5])
def test_it_finds_the_bayes_decision(error_cost, reject_cost):
    scores, y, _ = overconfident_scores(5000, 0)
    model = LeastCostClassifierCV(
        SoftVoteCombiner("precomputed"), error_cost=error_cost, reject_cost=reject_cost
    ).fit(scores, y)
    new, _, proba = overconfident_scores(2000, 1)
    assert np.abs(model.predict_proba(new) - proba).mean() < 0.01
    expected = np.column_stack([proba @ COSTS, np.full(2000, reject_cost or np.inf)])
    assert np.mean(model.predict(new) % 4 == expected.argmin(axis=1)) > 0.97
    scorer = make_reject_scorer(reject_cost=reject_cost or 0, error_cost=error_cost)
    assert model.expected_cost_ == pytest.approx(1 - scorer(model, scores, y))


@pytest.mark.parametrize("error_cost", FORMS)
def test_the_metric_takes_every_form(error_cost):
    truth, answers = [0, 1, 1, 2, 2, 2], [2, 0, -1, 1, 0, 2]
    score = reject_cost_score(
        truth, answers, reject_label=-1, reject_cost=0.5, error_cost=error_cost
    )
    assert score == pytest.approx(1 - (1 + 8 + 0.5 + 3 + 1) / 6)


@pytest.mark.parametrize("reject_cost", [None, 0.1])
def test_a_review_budget_goes_to_the_costliest_rows(reject_cost):
    scores, y, _ = overconfident_scores(4000, 0)
    model = LeastCostClassifierCV(SoftVoteCombiner("precomputed"), error_cost=COSTS)
    unreviewed = model.fit(scores, y).expected_cost_
    model.set_params(min_coverage=0.9, reject_cost=reject_cost).fit(scores, y)
    assert model.expected_cost_ < unreviewed - 0.05
    new = overconfident_scores(4000, 1)[0]
    is_reviewed, risk = (
        model.predict(new) == -1,
        (model.predict_proba(new) @ COSTS).min(axis=1),
    )
    assert is_reviewed.mean() == pytest.approx(0.1, abs=0.02)
    assert risk[is_reviewed].min() > risk[~is_reviewed].max()
    with pytest.warns(UserWarning, match="100.0% of these"):
        assert set(model.predict(new[is_reviewed])) == {-1}
    assert -1 not in model.set_params(min_coverage=1).fit(scores, y).predict(new)


def test_the_budget_holds_when_scores_take_few_values():
    accuracies = [0.9, 0.9, 0.85]
    new = simulate_votes(accuracies, 5000, random_state=99).votes
    model = LeastCostClassifierCV(
        WeightedVoteCombiner("precomputed"), min_coverage=0.85
    )
    for seed in range(10):
        model.fit(*simulate_votes(accuracies, 1000, random_state=seed))
        assert 0.05 < np.mean(model.predict(new) == -1) < 0.18


def test_weights_are_frequencies_around_a_frozen_combiner():
    scores, y, _ = overconfident_scores(300, 0)
    counts = np.arange(300) % 3
    frozen = FrozenEstimator(
        make_pipeline(SoftVoteCombiner("precomputed")).fit(scores, y)
    )
    model = LeastCostClassifierCV(frozen, error_cost=COSTS, min_coverage=0.8)
    weighted = (
        model.fit(scores, y, sample_weight=counts).predict(scores),
        model.expected_cost_,
    )
    model.fit(scores.repeat(counts, axis=0), y.repeat(counts))
    assert_array_equal(weighted[0], model.predict(scores))
    assert_allclose(weighted[1], model.expected_cost_)
    with (
        pytest.warns(UserWarning, match="knows only"),
        pytest.raises(ValueError, match="classes 5, 6, 7 are new"),
    ):
        model.fit(scores, y + 5)


def test_it_fits_once_per_fold_and_keeps_groups_whole(fits):
    rows, groups = np.arange(30)[:, None], np.arange(30) % 6
    model = LeastCostClassifierCV(VotingCombiner([("a", Spy())]), cv=3)
    model.fit(rows, Y, groups=groups)
    assert len(fits) == 4
    assert all(set(np.bincount(groups[f["X"].ravel()])) <= {0, 5} for f in fits)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            {"error_cost": np.ones((2, 2))},
            r"shape \(2, 2\), but the classes are 0, 1, 2",
        ),
        ({"error_cost": np.ones((3, 2))}, "square"),
        ({"error_cost": -COSTS}, "not negative"),
        ({"error_cost": {(0, 7): 2}}, "names 7, but there is no such class"),
        ({"error_cost": {"1": 2}}, "names '1'"),
        ({"error_cost": {(0, 1, 2): 2}}, "got the entry"),
        ({"reject_cost": -1}, "reject_cost must be"),
        ({"min_coverage": 90}, "min_coverage must be"),
        ({"estimator__classes": range(2001)}, "limited to 2,000 classes"),
    ],
)
def test_bad_costs_are_refused_before_any_fit(given, message, fits):
    model = LeastCostClassifierCV(VotingCombiner([("a", Spy())])).set_params(**given)
    with pytest.raises(ValueError, match=message):
        model.fit(STEPS, Y)
    assert not fits


def test_equal_rows_are_reviewed_all_or_none():
    votes, y = simulate_votes([0.8] * 3, 3000, random_state=0)
    model = LeastCostClassifierCV(VotingCombiner("precomputed"), min_coverage=0.9)
    assert -1 not in model.fit(votes, y).predict(votes)
    model.set_params(min_coverage=0.7).fit(votes, y)
    assert np.mean(model.predict(votes) == -1) > 0.2


def test_costs_in_the_order_of_the_declared_classes():
    classes, costs = ["ok", "fraud"], [[0, 1], [20, 0]]
    votes, y = (
        np.array(classes)[codes]
        for codes in simulate_votes([0.8] * 3, 500, random_state=0)
    )
    model = LeastCostClassifierCV(
        VotingCombiner("precomputed", classes=classes), error_cost=costs
    )
    with pytest.raises(ValueError, match="in sorted order, but classes="):
        model.fit(votes, y)
    scorer = make_reject_scorer(reject_cost=0, error_cost=costs)
    with pytest.raises(ValueError, match="in sorted order, but classes="):
        scorer(model.estimator.fit(votes, y), votes, y)
    for frame in (
        pd.DataFrame(costs, columns=classes),
        pl.DataFrame(costs, classes, orient="row"),
    ):
        model.set_params(error_cost=frame).fit(votes, y)
        assert model.predict([["ok", "ok", "fraud"]]) == "fraud"


@pytest.fixture(scope="module")
def priced():
    scores, y, _ = overconfident_scores(500, 0)
    model = LeastCostClassifierCV(SoftVoteCombiner("precomputed"), error_cost=COSTS)
    return model.fit(scores, y), scores[:20]


@pytest.mark.parametrize("error_cost", [None, *FORMS])
def test_expected_costs_weigh_each_cost_by_its_probability(priced, error_cost):
    model, X = priced
    found = model.expected_costs(X, error_cost=error_cost)
    assert_allclose(found, model.predict_proba(X) @ COSTS)


def test_each_row_may_have_its_own_costs(priced):
    model, X = priced
    a, b = np.random.default_rng(0).uniform(0, 50, (2, len(X)))
    costs = {(1, 2): 4, 1: pd.Series(a), (0, 0): b.tolist(), (2, 1): pl.Series(a)}
    tables = [[[j, 1, 1], [i, 0, 4], [1, i, 0]] for i, j in zip(a, b, strict=True)]
    literal = np.einsum("rt,rta->ra", model.predict_proba(X), tables)
    assert_allclose(model.expected_costs(X, error_cost=costs), literal)
    with pytest.raises(ValueError, match="rows of X in another order"):
        model.expected_costs(pd.DataFrame(X), error_cost={1: pd.Series(a)[::-1]})


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ({1: [5]}, "each of the 20 rows"),
        ({1: [np.nan] * 20}, "not negative"),
        ({1: [-1] * 20}, "not negative"),
        ({1: ["much"] * 20}, "must be numbers"),
        ({7: [1] * 20}, "no such class"),
    ],
)
def test_bad_costs_for_each_row_are_refused(priced, costs, message):
    model, X = priced
    with pytest.raises(ValueError, match=message):
        model.expected_costs(X, error_cost=costs)
    with pytest.raises(ValueError, match=r"goes to .*expected_costs"):
        LeastCostClassifierCV(model.estimator, error_cost=costs).fit(X, [0, 1] * 10)


@pytest.mark.parametrize("goal", [{}, {"reject_cost": 0.2}, {"min_coverage": 0.7}])
def test_the_table_and_the_threshold_give_the_answers(goal):
    votes, y = simulate_votes([0.8, 0.7, 0.7, 0.6], 1000, random_state=0)
    model = LeastCostClassifierCV(WeightedVoteCombiner("precomputed"), **goal)
    costs = model.fit(votes, y).expected_costs(votes)
    is_reviewed = costs.min(axis=1) > model.reject_threshold_
    assert_array_equal(model.predict(votes), np.where(is_reviewed, -1, costs.argmin(1)))
    assert is_reviewed.any() == bool(goal) == np.isfinite(model.reject_threshold_)
