"""The cascade around any rule or wrapper, and within a budget."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    Answer,
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    LeastCostClassifierCV,
    TunedAlphaClassifierCV,
    VotingCombiner,
    rules,
)
from skcombine.exceptions import MemberWarning, QualityWarning
from skcombine.inspection import ensemble_report, explain
from tests.tuning.test_cascade import around, draw_scores, live, take_asked

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore:No member has a usable vote",
    "ignore:.*too few to reach alpha",
    "ignore:The certificate of",
)

PRICES = {f"m{m}": 2.0**m for m in range(6)}
WRAPPERS = {
    "tuned": lambda inner: TunedAlphaClassifierCV(inner, min_coverage=0.8, cv=2),
    "certified": lambda inner: CertifiedAlphaClassifier(inner, max_error=0.15),
    "cost": lambda inner: LeastCostClassifierCV(inner, reject_cost=0.25, cv=2),
}


class LastTwo(rules.Rule):
    def support(self, outputs):
        return (outputs.values[:, -2:, None] == np.arange(outputs.n_classes)).mean(1)


def blobs(n_rows, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(2, size=n_rows)
    return random.normal(size=(n_rows, 3)) + 1.5 * y[:, None], np.array(["a", "b"])[y]


def models():
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    return [("tree", tree), ("linear", LogisticRegression()), ("bayes", GaussianNB())]


def paid(combiner, n_rows):
    return np.dot([*map(len, take_asked(combiner))], [*PRICES.values()]) / n_rows


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(
    ("rule", "alpha"),
    [
        (rules.Stack(), None),
        (rules.Stack(), 0.8),
        (rules.BehaviorKnowledgeSpace(), None),
        (rules.DecisionTemplates(), None),
        (rules.Auto(), None),
        (LastTwo(), 0.6),
    ],
    ids=repr,
)
def test_each_rule_saves_calls_and_changes_little(rule, alpha, missing):
    combiner, X = live(rule, *draw_scores(3300, missing=missing), 300, alpha=alpha)
    cascade, full = around(combiner, X[:1000], max_changed=0.05), combiner.predict(X)
    take_asked(combiner)
    answers = cascade.predict(X[1000:])
    share = np.mean([*map(len, take_asked(combiner))]) / 2000
    assert np.mean(answers != full[1000:]) < 0.08
    assert share == pytest.approx(cascade.cost_share_, abs=0.04)
    assert share < 0.9
    alone = [cascade.predict(row[None])[0] for row in X[1000:1020]]
    np.testing.assert_array_equal(alone, answers[:20])
    exact = around(combiner, X[:50], max_changed=0)
    np.testing.assert_array_equal(exact.predict(X), full)


def test_both_bounds_hold_in_expectation():
    scores, y = draw_scores(3000)
    combiner = Combiner("precomputed", rules.DecisionTemplates()).fit(scores[:, :3], y)
    random, changed, costs = np.random.default_rng(0), [], []
    members = [(f"m{m}", Counted(scores[:, m])) for m in range(3)]
    X = np.arange(3000)[:, None]
    full = combiner.predict(scores[:, :3])
    frozen = Combiner(members, rules.DecisionTemplates()).fit(X, y)
    for _ in range(25):
        rows = X[random.integers(3000, size=100)]
        changed.append(
            np.mean(around(frozen, rows, max_changed=0.1).predict(X) != full)
        )
        cascade = around(frozen, rows, budget=2)
        before = sum(member.n_asked for _, member in members)
        cascade.predict(X)
        costs.append((sum(member.n_asked for _, member in members) - before) / 3000)
    for found, bound in (changed, 0.1), (costs, 2):
        assert 0.8 * bound < np.mean(found) < bound + 2 * np.std(found) / np.sqrt(25)


class Counted:
    def __init__(self, scores):
        self.scores, self.n_asked = scores, 0

    def predict_proba(self, X):
        self.n_asked += len(X)
        return self.scores[np.ravel(X)]


@pytest.mark.parametrize("rule", [rules.SoftVote(), rules.Vote()], ids=repr)
def test_a_budget_is_kept_and_buys_agreement(rule):
    combiner, X = live(rule, *draw_scores(6060))
    full, changes = combiner.predict(X[3000:]), []
    for budget in 1, 5, 20, 63:
        cascade = around(combiner, X[:3000], member_costs=PRICES, budget=budget)
        take_asked(combiner)
        changes.append(np.mean(cascade.predict(X[3000:]) != full))
        assert paid(combiner, 3000) <= budget * 1.1
        assert cascade.changed_share_ == pytest.approx(changes[-1], abs=0.03)
    assert changes[0] > changes[1] > changes[2] > changes[3] == 0


def test_the_first_member_is_one_that_the_budget_covers():
    combiner, X = live(rules.SoftVote(weights=[1, 1, 1, 1, 1, 30]), *draw_scores(600))
    costs = dict.fromkeys(PRICES, 1.1) | {"m0": 1}
    assert around(combiner, X, member_costs=costs, budget=2).order_[0] == "m5"
    cascade = around(combiner, X, member_costs=costs, budget=1)
    assert (cascade.order_[0], cascade.cost_share_) == ("m0", pytest.approx(1 / 6.5))


def test_a_confidence_of_any_scale_tells_when_to_stop():
    scores, y = draw_scores(2000)
    X, shares = np.arange(2000)[:, None], []

    def member(m, scale):
        votes, sure = scores[:, m].argmax(axis=1), scores[:, m].max(axis=1)
        said = [
            Answer(v, scale and s * scale) for v, s in zip(votes, sure, strict=True)
        ]
        return lambda rows: [said[row] for row in rows.ravel()]

    for scale in None, 1, 1024:
        members = [(f"m{m}", member(m, scale)) for m in range(3, 6)]
        combiner = Combiner(members, rules.Auto()).fit(X[:500], y[:500])
        shares.append(around(combiner, X[500:], budget=1.5).changed_share_)
    assert shares[1] == pytest.approx(shares[2], abs=0.01)
    assert shares[1] < 0.7 * shares[0]


def test_a_mixed_panel_stops_alike_when_asked_and_when_inspected():
    X, y = blobs(1500)
    grader = FrozenEstimator(Grader().fit(X, y))
    members = [
        ("grades", grader),
        ("svm", LinearSVC()),
        ("cut", lambda X: np.where(X[:, 0] > 0.75, "b", "a")),
        ("bayes", GaussianNB()),
    ]
    costs = {"grades": 0, "svm": 5, "cut": 1, "bayes": 9}
    cascade = CascadeClassifier(
        Combiner(members, rules.Auto()), member_costs=costs, random_state=0
    ).fit(X, y)
    answers = cascade.predict(X)
    assert cascade.cost_share_ < 0.5
    assert np.mean(answers != cascade.estimator_.predict(X)) < 0.03
    assert explain(cascade, X).to_dict()["answer"] == answers.tolist()


class Grader(LinearSVC):
    def decision_function(self, X):
        return np.clip(5 + 2 * super().decision_function(X), 0, 10)


@pytest.mark.parametrize(
    "rule", [rules.Stack(passthrough=True), rules.LocalSoftVote()], ids=repr
)
def test_a_rule_that_reads_x_gets_it_on_the_rows_left(rule):
    X, y = blobs(900)
    frame = pd.DataFrame(X, index=np.arange(900)[::-1]).add_prefix("x")
    cascade = CascadeClassifier(Combiner(models(), rule, cv=2), random_state=0)
    answers = cascade.fit(frame, y).predict(frame)
    assert 1 / 3 < cascade.cost_share_ < 1
    assert np.mean(answers != cascade.estimator_.predict(frame)) < 0.03
    assert explain(cascade, frame).to_dict()["answer"] == answers.tolist()


@pytest.mark.parametrize("form", ["plain", "frozen", "in a pipeline", "of a pipeline"])
@pytest.mark.parametrize("kind", WRAPPERS)
def test_around_each_wrapper(kind, form):
    (X, y), (X_new, y_new) = blobs(1500), blobs(1500, seed=1)
    inner = Combiner(models(), rules.SoftVote())
    if form == "of a pipeline":
        inner = make_pipeline(StandardScaler(), inner)
    wrapper, goal = WRAPPERS[kind](inner), {"max_changed": 0.02}
    if form == "in a pipeline":
        wrapper, goal = make_pipeline(StandardScaler(), wrapper), {"budget": 2}
    if form == "frozen":
        wrapper = FrozenEstimator(
            wrapper.set_params(random_state=0).fit(*blobs(900, 2))
        )
    cascade = CascadeClassifier(wrapper, random_state=0, **goal)
    cascade.fit(X, None if form == "frozen" else y)
    answers, full = cascade.predict(X_new), cascade.estimator_.predict(X_new)
    assert np.mean(answers != full) < 0.04
    assert cascade.cost_share_ < 0.75
    assert kind == "certified" or np.mean(answers == "reject") > 0.05
    assert explain(cascade, X_new).to_dict()["answer"] == answers.tolist()
    report = ensemble_report(cascade, X_new, y_new)
    assert report.to_dict()["coverage"] == pytest.approx(np.mean(answers != "reject"))
    assert "CascadeClassifier" in str(report)
    loaded = pickle.loads(pickle.dumps(cascade))
    outer = VotingCombiner([("only", FrozenEstimator(loaded))], alpha=0.5).fit(X, y)
    np.testing.assert_array_equal(outer.predict(X_new), answers)


def test_a_class_that_is_only_held_out_is_known():
    X, y = blobs(400)
    cascade = CascadeClassifier(
        WRAPPERS["cost"](VotingCombiner(models())), holdout=0.9, random_state=0
    )
    y[0] = "c"
    cascade.fit(X, y)
    assert "c" not in cascade.estimator_.estimator_.estimators_[0].classes_
    assert cascade.classes_.tolist() == ["a", "b", "c"]


def test_the_certificate_is_said_to_be_passed_unless_nothing_changes():
    X, _ = blobs(1500)
    certified = WRAPPERS["certified"](Combiner(models(), rules.SoftVote()))
    certified.set_params(random_state=0).fit(*blobs(900, seed=1))
    worst = 0.15 + 0.02 / np.mean(certified.predict(X) != "reject")
    with pytest.warns(QualityWarning, match=f"may reach {worst:.2%}"):
        around(certified, X, max_changed=0.02)
    with pytest.warns(QualityWarning, match="max_error=0.15 does not cover"):
        around(certified, X, budget=1)
    with warnings.catch_warnings(action="error"):
        exact = around(certified, X)
    np.testing.assert_array_equal(exact.predict(X), certified.predict(X))


def test_a_frozen_wrapper_that_is_changed_leaves_the_cascade_alone():
    X, y = blobs(600)
    wrapper = WRAPPERS["cost"](Combiner(models(), rules.SoftVote())).fit(X, y)
    cascade = around(wrapper, X)
    before = cascade.predict(X)
    wrapper.set_params(reject_cost=0.01).fit(X, y)
    np.testing.assert_array_equal(cascade.predict(X), before)
    with pytest.raises(ValueError, match="nothing wraps a cascade"):
        around(cascade, X)


@pytest.mark.parametrize(
    ("rule", "goal", "promise"),
    [
        (rules.SoftVote(), {}, "bound on changed answers"),
        (rules.Stack(), {}, "bound on changed answers"),
        (rules.Stack(), {"budget": 2}, "budget"),
    ],
    ids=repr,
)
def test_a_member_that_is_down_voids_the_promise(rule, goal, promise):
    combiner, X = live(rule, *draw_scores(900), 300)
    cascade = around(combiner, X, **goal)
    combiner.named_estimators_[first := cascade.order_[0]].scores[::2] = np.nan
    with pytest.warns(MemberWarning, match=f"{promise}.* does not hold.*'{first}'"):
        answers = cascade.predict(X)
    if isinstance(rule, rules.Stack):  # no stage has seen such a gap
        np.testing.assert_array_equal(answers[::2], combiner.predict(X[::2]))


def test_a_budget_learned_from_a_handful_of_rows_warns():
    cascade = CascadeClassifier(VotingCombiner(models()), budget=1.5, random_state=0)
    with pytest.warns(QualityWarning, match="only 12 held-out rows"):
        cascade.fit(*blobs(40))


def test_the_warning_of_too_many_abstentions_names_a_method_that_a_cascade_has():
    X, y = blobs(600)
    tuned = WRAPPERS["tuned"](Combiner(models(), rule=rules.SoftVote()))
    cascade = CascadeClassifier(tuned, random_state=0).fit(X, y)
    hard = X[cascade.predict(X) == cascade.reject_label_]
    with pytest.warns(QualityWarning, match="a cascade's fit"):
        cascade.predict(np.resize(hard, (200, 3)))


@pytest.mark.parametrize("rule", [rules.LearnedSoftVote(), rules.Auto()], ids=repr)
def test_a_rare_answer_is_kept_under_both_ways_to_stop(rule):
    random = np.random.default_rng(0)
    y = (random.random(30_000) < 0.025) * 1
    shared = 2.2 * y + random.normal(0, 0.6, len(y))
    X = special.expit(2 * random.normal(shared[:, None], 1, (len(y), 5)) - 4.6)
    combiner = Combiner("precomputed_binary", rule).fit(X[:3000], y[:3000])
    rare = X[combiner.predict(X) == 1]
    cascades = [
        around(combiner, X[random.integers(len(y), size=4000)]) for _ in range(10)
    ]
    assert np.mean([cascade.predict(rare) != 1 for cascade in cascades]) < 0.07
    assert np.mean([cascade.cost_share_ for cascade in cascades]) < 0.5


@pytest.mark.parametrize("rule", [rules.LearnedSoftVote(), rules.Auto()], ids=repr)
def test_an_answer_too_rare_for_a_bound_keeps_its_rows_and_is_warned_of(rule):
    random = np.random.default_rng(0)
    y = (random.random(3000) < 0.025) * 1
    X = special.expit(2 * random.normal(2.2 * y[:, None], 1.2, (len(y), 5)) - 4.6)
    combiner = Combiner("precomputed_binary", rule).fit(X, y)
    for rows in np.split(X, 10):
        rare = rows[combiner.predict(rows) == 1]
        with pytest.warns(QualityWarning, match=f"Only {len(rare)} of the 300 .* 19"):
            cascade = around(combiner, rows)
        assert set(cascade.predict(rare)) == {1}
    with warnings.catch_warnings(action="error"):
        around(combiner, X)
        around(combiner, X[:300], max_changed=0)
