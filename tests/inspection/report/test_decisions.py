import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import recall_score
from sklearn.naive_bayes import GaussianNB

from skcombine import (
    CascadeClassifier,
    Combiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    rules,
)
from skcombine.inspection import MemberDisplay, ensemble_report
from skcombine.metrics import make_reject_scorer
from skcombine.theory import simulate_votes
from tests.inspection.report.test_report import sentences

COSTS = {"error_cost": {1: 10}, "reject_cost": 0.5}
BY_COST = make_reject_scorer(**COSTS)
SOFT = SoftVoteCombiner("precomputed_binary")


def loans(seed, noises=(0.5, 0.8, 1.5), n_rows=1500):
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=n_rows)
    seen = risk[:, None] + rng.normal(size=(n_rows, len(noises))) * noises
    return expit(1.4 * seen - 3), 1 * (rng.random(n_rows) < expit(1.6 * risk - 3.5))


@pytest.mark.parametrize(
    "model",
    [
        LeastCostClassifierCV(SOFT, **COSTS, min_coverage=0.9, cv=2),
        TunedAlphaClassifierCV(SOFT, reject_cost=0.05, cv=2),
        TunedAlphaClassifierCV(SOFT, min_coverage=0.7, cv=2),
    ],
    ids=["cost", "alpha by cost", "alpha by coverage"],
)
@pytest.mark.parametrize("scoring", [None, BY_COST], ids=["accuracy", "cost"])
def test_two_identical_members_are_level_with_their_mean(model, scoring):
    (X, y), (later, later_y) = loans(0), loans(1)
    model.fit(X[:, [0, 0]], y)
    found = ensemble_report(model, later[:, [0, 0]], later_y, scoring=scoring).to_dict()
    best = found["best_scoring_member"]
    assert found["coverage"] < 1
    assert best["ensemble_score"] == pytest.approx(best["score"])
    assert found["best_member"]["n_only_ensemble_right"] == 0


def test_a_rule_that_rescales_identical_members_gets_no_credit():
    X, y = loans(0)
    stack = Combiner("precomputed_binary", rule=rules.Stack())
    model = LeastCostClassifierCV(stack, **COSTS, cv=2).fit(X[:, [0, 0]], y)
    text = sentences(ensemble_report(model, X[:, [0, 0]], y))
    assert "combining them gains nothing" in text
    assert "beats" not in text


def test_a_cost_model_is_judged_by_cost_so_a_stuck_member_is_not_the_best():
    model, (X, y) = LeastCostClassifierCV(SOFT, **COSTS, cv=2).fit(*loans(0)), loans(1)
    X[:, 0] = 0.5
    report = ensemble_report(model, X, y)
    found = report.to_dict()
    assert found["score"] == found["accuracy"]
    assert found["by_cost"]["score"] == pytest.approx(BY_COST(model, X, y))
    assert "best member (x1)" in sentences(report)
    assert "accuracy" not in sentences(report)


def test_a_cost_model_prints_the_costs_that_the_plot_draws():
    model, (X, y) = LeastCostClassifierCV(SOFT, **COSTS, cv=2).fit(*loans(0)), loans(1)
    report, answers = ensemble_report(model, X, y), model.predict(X)
    cost = np.where(answers < 0, 0.5, (answers != y) * (1 + 9 * y)).mean()
    drawn = MemberDisplay.from_estimator(model, X, y).points_.get_xdata()
    text = sentences(report)
    assert f"mean cost ensemble {cost:.3f} best member (x0) {drawn[0]:.3f}" in text
    assert f"always 0 {10 * y.mean():.3f}" in text
    assert f"against {drawn[0]:.3f}" in text
    low, high = report.to_dict()["by_cost"]["gap_interval"]
    assert f"interval is {-high:+.3f} to {-low:+.3f}" in text


def test_members_that_never_favour_the_rare_class_are_compared_by_their_decisions():
    X, y = loans(0, noises=(0.2, 0.25), n_rows=3000)
    X = np.column_stack([X, X[:, 0]]) / 3
    model = LeastCostClassifierCV(SOFT, error_cost={1: 10}, cv=2).fit(X, y)
    decided = [
        LeastCostClassifierCV(
            FrozenEstimator(clone(SOFT).fit(own, y)), error_cost={1: 10}
        )
        .fit(own, y)
        .predict(own)
        for own in X.T[:2, :, None]
    ]
    assert X.max() < 0.5
    assert np.mean(decided[0] == decided[1]) < 0.95
    pairs = ensemble_report(model, X, y).to_dict()["near_copies"]
    assert [pair["members"] for pair in pairs] == [["x0", "x2"]]


def test_two_members_that_always_give_one_answer_are_no_near_copies():
    y = np.arange(100) % 2
    votes = np.column_stack([y, 0 * y, 0 * y])
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit(votes)
    assert ensemble_report(vote, votes, y).to_dict()["near_copies"] == []


def test_a_score_that_jumps_at_its_floor_gets_the_interval_of_an_accuracy():
    model = LeastCostClassifierCV(SOFT, min_coverage=0.9, cv=2).fit(*loans(0))
    scorer = make_reject_scorer(min_coverage=0.9)
    low, high = ensemble_report(model, *loans(1), scoring=scorer).to_dict()[
        "gap_interval"
    ]
    assert -0.03 < low < high < 0.03


@pytest.mark.parametrize("budget", [{}, {"min_coverage": 0.9}])
def test_a_member_scores_what_a_cost_model_of_its_own_would(budget):
    def cost_model(X, y):
        frozen = FrozenEstimator(SoftVoteCombiner("precomputed_binary").fit(X, y))
        return LeastCostClassifierCV(frozen, **COSTS, **budget).fit(X, y)

    model, (X, y) = cost_model(*loans(0)), loans(1)
    found = ensemble_report(model, X, y, scoring=BY_COST).to_dict()
    for member, own in zip(found["members"], X.T[:, :, None], strict=True):
        assert member["score"] == pytest.approx(BY_COST(cost_model(own, y), own, y))
    assert found["score"] == pytest.approx(BY_COST(model, X, y))
    anew = found["best_scoring_member"]["ensemble_score"]
    assert anew == pytest.approx(BY_COST(cost_model(X, y), X, y))


def test_under_an_alpha_a_member_abstains_as_often_where_it_is_least_sure():
    X, y = loans(0)
    soft = SoftVoteCombiner("precomputed_binary", alpha=0.8).fit(X, y)
    n_reviews = np.sum(soft.predict(X) == -1)
    found = ensemble_report(soft, X, y, scoring=BY_COST).to_dict()
    for member, own in zip(found["members"], X.T, strict=True):
        paid = np.where((own > 0.5) == y, 0, 1.0 + 9 * y)
        paid[np.argsort(abs(own - 0.5))[:n_reviews]] = 0.5
        assert member["score"] == pytest.approx(1 - paid.mean())


@pytest.mark.parametrize("scoring", [None, "recall"])
def test_the_interval_is_near_that_of_a_paired_mean(scoring):
    votes, y = simulate_votes([0.8, 0.75, 0.75, 0.75, 0.7], 3000, random_state=0)
    vote = VotingCombiner("precomputed").fit(votes, y)
    report = ensemble_report(vote, votes, y, scoring=scoring)
    gains = 1.0 * (vote.predict(votes) == y) - (votes[:, 0] == y)
    gains = gains[y == 1] if scoring else gains
    low, high = report.to_dict()["gap_interval"]
    assert (low + high) / 2 == pytest.approx(gains.mean(), abs=0.002)
    half = 1.96 * gains.std() / np.sqrt(len(gains))
    assert (high - low) / 2 == pytest.approx(half, rel=0.35)
    assert "ensemble beats its best member, x0" in sentences(report)
    assert "The gap's 95% interval is +" in sentences(report)


def test_a_gap_on_a_handful_of_rare_rows_is_not_called_a_win():
    y = 1 * (np.arange(500) < 6)
    votes = y[:, None] * (np.arange(500)[:, None] % 3 != np.arange(3))
    vote = VotingCombiner("precomputed").fit(votes, y)
    assert recall_score(y, vote.predict(votes)) == 1
    report = ensemble_report(vote, votes, y, scoring="recall")
    assert report.to_dict()["gap_interval"] is None
    assert "does not clearly beat" in sentences(report)


def test_long_tables_show_the_worst_classes_and_the_members_that_matter():
    y = np.arange(600) % 30
    votes = np.tile(y[:, None], 20)
    votes[y == 17, 1:] = 0
    # The heavy member is neither the best nor the worst, yet it decides every row.
    votes[:10, 9] = votes[:20, 10:] = 29
    weights = np.where(np.arange(20) == 9, 100, 1)
    vote = VotingCombiner("precomputed", weights=weights).fit(votes, y)
    lines = [line.split() for line in str(ensemble_report(vote, votes, y)).splitlines()]
    firsts = [line[0] for line in lines if line]
    assert firsts[firsts.index("class,") + 1] == "17"
    assert "x9" in firsts


def test_reports_pickled_by_release_0_2_print_and_claim_no_more_than_they_know():
    reports = pickle.loads(Path(__file__).with_name("reports-0.2.pickle").read_bytes())
    by_accuracy, by_recall, unlabelled = map(sentences, reports)
    for text in by_accuracy, by_recall:
        assert "weigh your costs and the members' do not" in text
    assert "interval" not in by_recall
    assert "By recall, the ensemble does not clearly beat" in by_recall
    assert "Krippendorff's alpha" in unlabelled


def test_a_cascade_around_a_cost_model_is_judged_by_those_costs():
    members = [("sharp", GaussianNB()), ("blunt", GaussianNB(var_smoothing=0.5))]
    inner = LeastCostClassifierCV(SoftVoteCombiner(members), **COSTS, cv=2)
    cascade = CascadeClassifier(inner, random_state=0)
    cascade.fit(*loans(0))
    X, y = loans(1)
    found = ensemble_report(cascade, X, y).to_dict()["by_cost"]
    assert found["score"] == pytest.approx(BY_COST(cascade, X, y))
    alone = ensemble_report(cascade.estimator_, X, y).to_dict()["by_cost"]
    for ours, theirs in zip(found["members"], alone["members"], strict=True):
        assert ours["score"] == theirs["score"]
        # A cascade that seldom changes an answer misses a member about as much.
        without = theirs["ensemble_score_without"]
        assert ours["ensemble_score_without"] == pytest.approx(without, abs=0.02)
