"""The cascade, against the full ensemble and against its promise."""

import itertools
import pickle
import time

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcombine import (
    CascadeClassifier,
    Combiner,
    SoftVoteCombiner,
    VoteTable,
    VotingCombiner,
    rules,
)
from tests.pools import Spy, noisy_data, pool

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:No member has a usable vote", "ignore:.*too few to reach alpha"
)

WEIGHTS = [1, 3, 0, 2, 1, 5]
RULES = [
    rules.Vote(),
    rules.Vote(tie_break="member"),
    rules.Vote(WEIGHTS, tie_break="prior"),
    rules.Vote(WEIGHTS, tie_break="member", share_of="cast"),
    rules.WeightedVote(),
    rules.WeightedVote(calibration="discount"),
    rules.NaiveBayes(),
    rules.NaiveBayes(silence="evidence"),
    rules.NaiveBayes(smoothing=0, calibration=None),
    rules.DawidSkene(),
    rules.MedianVote(),
    rules.Borda(WEIGHTS),
    rules.SoftVote(weights=WEIGHTS),
    rules.SoftVote("product", WEIGHTS),
    rules.SoftVote("median"),
    rules.SoftVote("min"),
    rules.SoftVote("max"),
    rules.LearnedSoftVote(),
    rules.GreedySelection(n_steps=8),
]
each_rule = pytest.mark.parametrize("rule", RULES, ids=repr)


class Lookup:
    """A trained member that is given row numbers, and notes which."""

    def __init__(self, scores):
        self.scores = scores
        self.asked = []

    def predict_proba(self, X):
        self.asked.extend(np.ravel(X).tolist())
        return self.scores[np.ravel(X)]

    def predict(self, X):
        scores = self.predict_proba(X)
        return np.where(np.isnan(scores[:, 0]), np.nan, scores.argmax(axis=1))


def draw_scores(n_rows, n_classes=3, missing=0.0, seed=0):
    """Give (rows, 6 members, classes) probabilities with shared errors, and y."""
    random = np.random.default_rng(seed)
    y = random.integers(n_classes, size=n_rows)
    shared = 2.5 * np.eye(n_classes)[y] + random.normal(size=(n_rows, n_classes))
    noise = random.normal(size=(n_rows, 6, n_classes)) * np.linspace(2, 0.5, 6)[:, None]
    scores = special.softmax(2 * (shared[:, None] + noise), axis=2)
    scores[random.random((n_rows, 6)) < missing] = np.nan
    return scores, y


def live(rule, scores, y, n_train=60, **arguments):
    """Give a combiner fitted on the first rows, and the numbers of the others."""
    members = [(f"m{m}", Lookup(scores[:, m])) for m in range(scores.shape[1])]
    X = np.arange(len(y))[:, None]
    combiner = Combiner(members, rule, **arguments).fit(X[:n_train], y[:n_train])
    take_asked(combiner)
    return combiner, X[n_train:]


def take_asked(combiner):
    """Give the rows that each member was asked about since the last call."""
    asked = [member.asked for member in combiner.estimators_]
    for member in combiner.estimators_:
        member.asked = []
    return asked


def around(combiner, X, **arguments):
    frozen = FrozenEstimator(combiner)
    return CascadeClassifier(frozen, **{"random_state": 0} | arguments).fit(X)


@each_rule
@pytest.mark.parametrize(("n_classes", "missing"), [(2, 0.0), (3, 0.15), (3, 0.7)])
def test_no_answer_changes_at_zero(rule, n_classes, missing):
    combiner, X = live(rule, *draw_scores(700, n_classes, missing))
    named = ["majority", "unanimity"] if isinstance(rule, rules.Vote) else []
    for alpha in [None, 0.3, 2 / 3, 0.95, {0: 0.8, 1: np.inf}, np.inf, *named]:
        cascade = around(combiner.set_params(alpha=alpha), X[:30], max_changed=0)
        answers, expected = cascade.predict(X), combiner.predict(X)
        np.testing.assert_array_equal(answers, expected, strict=True)


@pytest.mark.parametrize("alpha", [0.8, 0.99])
def test_a_pruned_product_keeps_its_answers(alpha):
    rule = rules.SoftVote("product", [0, 0, 0, 0, 1, 5])
    combiner, X = live(rule, *draw_scores(700), alpha=alpha)
    cascade = around(combiner.prune(), X[:30], max_changed=0)
    np.testing.assert_array_equal(cascade.predict(X), combiner.predict(X))
    # The pruned members still sharpen the product, so these stop at the same point.
    whole = around(combiner, X[:30], max_changed=0)
    calls = []
    for model in (cascade, whole):
        take_asked(combiner)
        model.predict(X)
        calls.append(take_asked(combiner))
    assert calls[0] == calls[1]


def test_at_zero_a_vote_stops_as_soon_as_it_is_certain():
    votes = np.array(list(itertools.product(range(2), repeat=5)) * 2)
    combiner, X = live(rules.Vote(), np.eye(2)[votes], votes[:, 0], 32)
    cascade = around(combiner, X, max_changed=0)
    in_order = votes[32:, [combiner.member_names_.index(m) for m in cascade.order_]]
    most = np.maximum(in_order.cumsum(axis=1), (1 - in_order).cumsum(axis=1))
    needed = (most < 3).sum(axis=1) + 1
    take_asked(combiner)
    cascade.predict(X)
    asked = np.bincount(np.concatenate(take_asked(combiner)))[32:]
    np.testing.assert_array_equal(asked, needed)
    assert cascade.cost_share_ == pytest.approx(needed.mean() / 5)


@each_rule
@pytest.mark.parametrize("alpha", [None, 0.7, {0: 0.8}])
def test_each_rule_saves_calls_and_changes_little(rule, alpha):
    combiner, X = live(rule, *draw_scores(4000, missing=0.05), 200, alpha=alpha)
    cascade = around(combiner, X[:2000], max_changed=0.05)
    in_fit = take_asked(combiner)
    answers = cascade.predict(X[2000:])
    in_predict = take_asked(combiner)
    assert all(len(rows) == len(set(rows)) for rows in in_fit + in_predict)
    share = sum(map(len, in_predict)) / (len(answers) * len(cascade.order_))
    assert share == pytest.approx(cascade.cost_share_, abs=0.04)
    assert share < 0.85
    assert np.mean(answers != combiner.predict(X[2000:])) < 0.08
    singly = [cascade.predict(row[None])[0] for row in X[2000:2020]]
    np.testing.assert_array_equal(singly, answers[:20])


@pytest.mark.parametrize(
    ("rule", "alpha"),
    [
        (rules.Vote(), None),
        (rules.Vote(), 0.6),
        (rules.NaiveBayes(), 0.8),
        (rules.SoftVote(), None),
        (rules.SoftVote(), 0.7),
    ],
    ids=repr,
)
def test_the_bound_holds_in_expectation(rule, alpha):
    # So few rows that a threshold one rank too low would change half as many again.
    scores, y = draw_scores(50_000)
    X = scores.argmax(axis=2) if rule.level == "label" else scores
    combiner = Combiner("precomputed", rule, alpha=alpha).fit(X[:500], y[:500])
    full, random, changed = combiner.predict(X), np.random.default_rng(0), []
    for seed in range(100):
        known, new = np.split(random.integers(len(X), size=580), [80])
        cascade = around(combiner, X[known], max_changed=0.05, random_state=seed)
        changed.append(np.mean(cascade.predict(X[new]) != full[new]))
    assert 0.015 < np.mean(changed) < 0.05 + 2.5 * np.std(changed) / np.sqrt(100)


def test_rows_tied_with_the_threshold_go_on():
    # Whoever comes first is outvoted on a tenth of rows, which look like the others.
    patterns = np.vstack([np.eye(3, dtype=int), np.zeros((7, 3), int)])
    votes = np.tile(np.vstack([patterns, 1 - patterns]), (50, 1))
    combiner = VotingCombiner("precomputed", classes=[0, 1]).fit(votes)
    cascade = around(combiner, votes, max_changed=0.02)
    np.testing.assert_array_equal(cascade.predict(votes), combiner.predict(votes))
    singly = [cascade.predict([row])[0] for row in votes[:20]]
    np.testing.assert_array_equal(singly, combiner.predict(votes[:20]))
    assert around(combiner, votes, max_changed=0.2).cost_share_ == pytest.approx(1 / 3)


def test_too_few_rows_warn_and_change_nothing():
    combiner, X = live(rules.SoftVote(), *draw_scores(2000))
    with pytest.warns(UserWarning, match="99 held-out rows of 100"):
        cascade = around(combiner, X[:99])
    np.testing.assert_array_equal(cascade.predict(X), combiner.predict(X))
    assert around(combiner, X[:100]).cost_share_ < cascade.cost_share_ < 1


def test_costs_set_the_order_and_the_share():
    combiner, X = live(rules.SoftVote(), *draw_scores(1500))
    best = around(combiner, X).order_[0]
    costs = dict.fromkeys(combiner.member_names_, 1) | {best: 100, "m0": 0}
    cascade = around(combiner, X, member_costs=costs)
    assert (cascade.order_[0], cascade.order_[-1]) == ("m0", best)
    take_asked(combiner)
    cascade.predict(X)
    paid = np.dot(list(map(len, take_asked(combiner))), list(costs.values()))
    assert cascade.cost_share_ == pytest.approx(paid / len(X) / sum(costs.values()))
    assert around(combiner, X, member_costs=dict.fromkeys(costs, 0)).cost_share_ == 1


def test_time_puts_slow_members_last_and_asks_once(monkeypatch):
    combiner, X = live(rules.SoftVote(), *draw_scores(600))
    members = combiner.named_estimators_

    def clock():  # m5 is slow on each row, and m4 on each call
        n_rows = sum(len(member.asked) for member in combiner.estimators_)
        n_calls = min(len(members.m4.asked), 4)
        return n_rows + 100 * len(members.m5.asked) + 100 * n_calls

    assert {"m4", "m5"} & set(around(combiner, X).order_[:2])
    take_asked(combiner)
    monkeypatch.setattr(time, "perf_counter", clock)
    assert around(combiner, X, member_costs="time").order_[-2:] == ["m4", "m5"]
    assert take_asked(combiner) == [X.ravel().tolist()] * 6


@pytest.mark.parametrize("costs", [None, "time"])
@pytest.mark.parametrize("kind", [rules.Vote, rules.SoftVote])
def test_members_without_a_say_are_not_asked(kind, costs):
    combiner, X = live(kind(weights=WEIGHTS), *draw_scores(400, missing=0.5))
    cascade = around(combiner, X, member_costs=costs)
    cascade.predict(X)
    assert "m2" not in cascade.order_
    assert not take_asked(combiner)[2]


def test_a_member_without_a_say_still_keeps_a_row_from_having_no_vote():
    scores, y = draw_scores(600, missing=0.6)
    scores[:60, 0] = np.nan
    rule = rules.WeightedVote(priors=[0.1, 0.1, 0.8])
    with pytest.warns(UserWarning, match="no usable vote from 'm0'"):
        combiner, X = live(rule, scores, y, alpha=0.1)
    cascade = around(combiner, X, max_changed=0)
    take_asked(combiner)
    answers = cascade.predict(X)
    others_are_silent = np.isnan(scores[60:, 1:]).all(axis=(1, 2))
    assert take_asked(combiner)[0] == X[others_are_silent, 0].tolist()
    assert 2 in answers[others_are_silent]
    np.testing.assert_array_equal(answers, combiner.predict(X))


def test_one_member_is_simply_asked():
    combiner, X = live(rules.SoftVote(weights=np.eye(6)[3]), *draw_scores(300))
    cascade = around(combiner, X)
    assert (cascade.order_, cascade.cost_share_) == (["m3"], 1)
    np.testing.assert_array_equal(cascade.predict(X), combiner.predict(X))


def test_a_failed_member_passes_its_rows_on():
    combiner, X = live(rules.Vote(), *draw_scores(1000), on_error="missing")
    cascade = around(combiner, X, max_changed=0.3)
    combiner.named_estimators_[cascade.order_[0]].scores = None
    take_asked(combiner)
    with (
        pytest.warns(UserWarning, match=f"Member '{cascade.order_[0]}' raised"),
        pytest.warns(UserWarning, match="bound on changed answers does not hold"),
    ):
        cascade.predict(X)
    assert len(combiner.named_estimators_[cascade.order_[1]].asked) == len(X)
    for member in combiner.estimators_:
        member.scores = None
    with pytest.raises(TypeError, match="not subscriptable"):
        cascade.predict(X)


def test_the_held_out_rows_are_not_fitted_on():
    X, y = np.arange(400)[:, None], np.arange(400) % 2
    trained = Lookup(np.eye(2)[y])
    members = [("spy", Spy()), ("trained", trained)]
    Spy.fits.clear()
    cascade = CascadeClassifier(VotingCombiner(members), max_changed=0)
    with pytest.warns(UserWarning, match="'trained' may have seen"):
        cascade.fit(X, y, spy__hint=2 * X.ravel())
    (fit,) = Spy.fits
    assert len(trained.asked) == 120
    assert sorted([*fit["X"].ravel(), *trained.asked]) == list(range(400))
    np.testing.assert_array_equal(fit["hint"], 2 * fit["X"].ravel())


def test_a_pipeline_with_a_frame_text_labels_and_alpha():
    X, y = noisy_data(1200)
    X, y = pd.DataFrame(X).add_prefix("f"), np.array(["a", "b", "c"])[y]
    pipeline = make_pipeline(StandardScaler(), SoftVoteCombiner(pool(), alpha=0.5))
    cascade = CascadeClassifier(pipeline, max_changed=0.03, random_state=0).fit(X, y)
    answers = cascade.predict(X)
    assert set(answers) == {"a", "b", "c", "reject"}
    assert 0 < np.mean(answers != cascade.estimator_.predict(X)) < 0.07
    assert not hasattr(cascade, "predict_proba")
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(cascade)).predict(X), answers
    )
    credit = 1 + np.mean(answers == "reject")
    assert cascade.score(X, y) == pytest.approx(np.mean(answers == y) * credit)


def test_stored_votes_give_the_answers_of_live_members():
    scores, y = draw_scores(900, missing=0.2)
    combiner, X = live(rules.NaiveBayes(), scores, y)
    votes = pd.DataFrame(combiner.transform(np.arange(900)[:, None])).add_prefix("m")
    expected = around(combiner, X).predict(X)
    for table in votes, VoteTable.from_wide(votes):
        stored = Combiner("precomputed", rules.NaiveBayes()).fit(table[:60], y[:60])
        answers = around(stored, table[60:]).predict(table[60:])
        np.testing.assert_array_equal(answers, expected)
    with pytest.raises(ValueError, match=r"not fitted with, among 'new'"):
        around(stored, VoteTable.from_wide(votes.assign(new=1)))


def test_long_inputs_go_in_parts():
    random = np.random.default_rng(0)
    is_right = random.random((9000, 5)) < 0.95
    votes = np.where(is_right, *random.integers(400, size=(2, 9000, 1)))
    combiner = VotingCombiner("precomputed", classes=range(400)).fit(votes)
    cascade = around(combiner, votes[:200], max_changed=0)
    np.testing.assert_array_equal(cascade.predict(votes), combiner.predict(votes))


def test_later_changes_to_a_frozen_combiner_leave_the_cascade_alone():
    scores, y = draw_scores(500)
    combiner = SoftVoteCombiner("precomputed").fit(scores, y)
    cascade = around(combiner, scores)
    before = cascade.predict(scores)
    combiner.set_params(alpha=0.9, rule="max")
    np.testing.assert_array_equal(cascade.predict(scores), before)


@pytest.mark.parametrize(
    ("arguments", "params", "message"),
    [
        ({"max_changed": 1}, {}, "max_changed must be a share.*got 1"),
        ({"max_changed": -0.1}, {}, "max_changed must be"),
        ({"holdout": 0}, {}, "holdout must be"),
        ({"holdout": 0.999}, {}, "leaves no row to fit on"),
        ({"member_costs": [1, 2]}, {}, r"must be a dict.*got \[1, 2\]"),
        ({"member_costs": "money"}, {}, "'time' or None; got 'money'"),
        ({"member_costs": {"a": -1, "b": 1}}, {}, r"member_costs\['a'\] must be.*-1"),
        ({"member_costs": {"a": 1, "b": np.nan}}, {}, r"\['b'\] must be a finite"),
        ({"member_costs": {"a": 1, "B": 1}}, {}, "differ in 'b'"),
        ({"member_costs": {"a": 1, "gone": 1}}, {}, "differ in 'b'"),
        ({"budget": -1}, {}, "budget must be"),
        ({"budget": 2, "max_changed": 0.05}, {}, "cannot both be kept"),
        ({"budget": 0.5}, {}, "below the cost of the cheapest.*at least 1.0"),
        ({"budget": 1, "member_costs": {"a": 3, "b": 2}}, {}, "'b'.*at least 2.0"),
        ({"budget": 1, "member_costs": "time"}, {}, "budget has no unit"),
        ({"estimator": LogisticRegression()}, {}, "one of skcombine's combiners"),
        (
            {"estimator__estimators": "precomputed", "member_costs": "time"},
            {},
            "nothing to measure",
        ),
        (
            {"estimator__estimators": [(f"m{n}", Spy()) for n in range(501)]},
            {},
            "501 members.*limit of 500",
        ),
        ({}, {"sample_weight": np.ones(200)}, "sample_weight cannot be used"),
        ({}, {"groups": np.arange(200)}, "groups cannot be used"),
        ({}, {"y": None}, "requires y to be passed"),
    ],
)
def test_bad_input_is_refused_before_any_fit(arguments, params, message):
    X, y = noisy_data()
    combiner = Combiner([("a", Spy()), ("b", Spy()), ("gone", "drop")])
    cascade = CascadeClassifier(combiner).set_params(**arguments)
    Spy.fits.clear()
    with pytest.raises(ValueError, match=message):
        cascade.fit(X, **{"y": y} | params)
    assert not Spy.fits
    assert not hasattr(cascade, "classes_")


@pytest.mark.parametrize(
    ("n_members", "n_classes", "limit"), [(2, 300, 1), (101, 2, 100)]
)
def test_a_budget_takes_fewer_members(n_members, n_classes, limit):
    members = [(f"m{n}", Spy()) for n in range(n_members)]
    cascade = CascadeClassifier(
        Combiner(members, classes=[*range(n_classes)]), budget=1
    )
    with pytest.raises(ValueError, match=rf"{n_members} members.*limit of {limit}\."):
        cascade.fit(*noisy_data())


def test_a_cost_for_no_member_is_refused():
    cascade = CascadeClassifier(Combiner([("a", Spy())]), member_costs={"a": 1, "B": 2})
    with pytest.raises(ValueError, match="differ in 'B'"):
        cascade.fit(*noisy_data())


@pytest.mark.parametrize("max_changed", [0, 0.05])
@pytest.mark.parametrize(
    "rule", [rules.Vote(), rules.NaiveBayes(shrink_to="average")], ids=repr
)
def test_a_row_with_a_new_member_is_answered_by_the_whole_rule(rule, max_changed):
    scores, y = draw_scores(300)
    votes = pd.DataFrame(scores.argmax(axis=2)).add_prefix("m")
    table = VoteTable.from_wide(votes)
    combiner = Combiner("precomputed", rule).fit(table, y)
    cascade = around(combiner, table, max_changed=max_changed)
    joined = VoteTable.from_wide(votes.assign(**{f"new{n}": 1 for n in range(30)}))
    np.testing.assert_array_equal(cascade.predict(joined), combiner.predict(joined))
    assert np.any(cascade.predict(joined) != cascade.predict(table))
