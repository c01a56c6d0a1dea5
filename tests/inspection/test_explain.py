import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss

from skcombine import (
    Answer,
    CascadeClassifier,
    Combiner,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VoteTable,
    VotingCombiner,
    rules,
)
from skcombine.inspection import ensemble_report, explain
from skcombine.theory import simulate_votes
from tests.inspection.report.test_report import Page, sentences

from .ensembles import (
    CLASSES,
    STORED,
    binary_vote,
    features,
    fit_stored,
    members,
    rare_positives,
    scores_and_votes,
)


class LastVote(rules.Rule):
    def support(self, outputs):
        votes = outputs.values[:, ::-1]
        last = np.take_along_axis(votes, (votes >= 0).argmax(1)[:, None], 1)
        return last == np.arange(outputs.n_classes)


def assert_effects_are_of_muting(found, combiner, X, as_input=lambda X: X):
    cells = np.arange(len(X)), np.searchsorted(CLASSES, found["leader"])
    support = combiner.predict_support(as_input(X))
    assert_allclose(found["support"], support.max(axis=1))
    for i in range(X.shape[1]):
        muted = X.copy()
        muted[:, i] = np.nan
        effect = (support - combiner.predict_support(as_input(muted)))[cells]
        assert_allclose(found[f"effect_x{i}"], effect, atol=1e-9)


@pytest.mark.parametrize("template", STORED, ids=repr)
def test_columns_match_the_combiners_own_answers(template):
    combiner, X, votes, _ = fit_stored(template, alpha=0.45)
    found = explain(combiner, X).to_dict()
    assert list(found)[:7] == [
        *["answer", "leader", "support", "alpha", "reason", "vote_x0", "effect_x0"]
    ]
    assert pd.DataFrame(found).shape == (len(X), 15 if X.ndim == 2 else 21)
    assert found["answer"] == combiner.predict(X).tolist()
    assert found["leader"] == combiner.set_params(alpha=None).predict(X).tolist()
    assert [found[f"vote_x{i}"] for i in range(5)] == votes.T.tolist()
    assert_effects_are_of_muting(found, combiner, X)


@pytest.mark.parametrize(
    "rule",
    [
        LastVote(),
        rules.Vote([1, 1, 0, 1, 2], tie_break="member", share_of="cast"),
        rules.Vote(tie_break="prior"),
        rules.NaiveBayes(smoothing=0, priors=[0, 0.5, 0.5]),
        rules.NaiveBayes(smoothing=0),
        rules.WeightedVote(calibration="discount"),
        rules.MedianVote(CLASSES),
        rules.BehaviorKnowledgeSpace(),
    ],
    ids=repr,
)
def test_any_rule_on_a_vote_table(rule):
    _, votes, y = scores_and_votes()
    # A few full rows give vetoes, and stand-ins for the missing votes.
    full = np.where(np.equal(votes, None), y[:, None], votes)
    combiner = Combiner("precomputed", rule).fit(VoteTable.from_wide(full[:20]), y[:20])
    table = VoteTable.from_wide(votes)
    found = explain(combiner, table).to_dict()
    assert_effects_are_of_muting(found, combiner, votes, VoteTable.from_wide)
    for i, member in enumerate(
        ensemble_report(combiner, table, y).to_dict()["members"]
    ):
        without = VoteTable.from_wide(np.where(np.arange(5) == i, None, votes))
        assert member["ensemble_accuracy_without"] == combiner.score(without, y)


@pytest.mark.parametrize("as_input", [pd.DataFrame, VoteTable.from_wide])
def test_leaving_a_member_out_is_not_making_it_silent(as_input):
    rng = np.random.default_rng(0)
    y = (rng.random(300) < 0.3).astype(int)
    fires = rng.random((300, 3)) < np.where(y, 0.6, 0.05)[:, None]
    hits = pd.DataFrame(np.where(fires, 1, np.nan), columns=list("abc"))

    def fitted(votes):
        bayes = NaiveBayesCombiner(
            "precomputed", silence="evidence", calibration=None, shrink_to="chance"
        )
        return bayes.fit(as_input(votes), y), as_input(votes)

    found = explain(*fitted(hits)).to_dict()
    for member in ensemble_report(*fitted(hits), y).to_dict()["members"]:
        refit, X = fitted(hits.drop(columns=member["name"]))
        assert member["ensemble_accuracy_without"] == refit.score(X, y)
        without = refit.predict_support(X)[np.arange(300), found["leader"]]
        effect = found[f"effect_{member['name']}"]
        assert_allclose(effect, found["support"] - without, atol=1e-9)
    assert "(no vote)" in str(explain(*fitted(hits)))


VOTES = [["a"] * 4, [None] * 4, list("aabb"), ["b", "b", None, "a"]]


@pytest.mark.parametrize(
    ("alpha", "alphas", "last", "story"),
    [
        (0.501, [0.501] * 4, "below alpha", "0.500. It needs 0.501."),
        ("majority", [0.5] * 4, "below alpha", "0.50. It needs over 0.50."),
        ({"a": 0.9}, [0.9, 0.9, 0.9, 0], "answered", "of 1.00. It needs 0.90."),
    ],
)
def test_reasons(alpha, alphas, last, story):
    vote = VotingCombiner("precomputed", classes=["a", "b"], alpha=alpha).fit(VOTES)
    explanation = explain(vote, VOTES)
    assert explanation.to_dict()["reason"] == ["answered", "no vote", "tie", last]
    assert explanation.to_dict()["alpha"] == alphas
    text = sentences(explanation)
    assert story in text
    assert "Row 1: no answer. No vote counts for any class." in text
    assert 'Row 2: no answer. "a" is tied for the lead, with a support of 0.50' in text


def test_no_alpha_and_an_infinite_one():
    vote = VotingCombiner("precomputed", classes=["a", "b"]).fit(VOTES)
    assert explain(vote, VOTES).to_dict()["reason"][1] == "no vote"
    found = explain(vote.fit(VOTES, [*"aaab"]), VOTES).to_dict()
    assert (found["reason"], found["alpha"]) == (["answered"] * 4, [None] * 4)
    assert 'the answer is "a". No vote counts' in sentences(explain(vote, VOTES[1:2]))
    vote.set_params(alpha=math.inf)
    assert "It needs inf." in sentences(explain(vote, VOTES))


def test_least_cost_answers_need_not_be_the_leader():
    X, y = rare_positives()
    soft = FrozenEstimator(SoftVoteCombiner("precomputed_binary", alpha=0.99).fit(X, y))
    model = LeastCostClassifierCV(soft, error_cost={1: 20}, reject_cost=0.5).fit(X, y)
    answers = model.predict(X)
    found = explain(model, X).to_dict()
    assert found["answer"] == answers.tolist()
    assert found["reason"] == [*np.where(answers < 0, "cheaper to review", "answered")]
    assert set(found["alpha"]) == {None}
    assert found["leader"][answers.argmax()] == 0
    assert "review if the lower is over 0.50" in sentences(explain(model, X[:1]))


@pytest.mark.parametrize(("rare", "common"), [("default", "repaid"), ("risky", "fine")])
def test_a_declined_loan(rare, common):
    scores, is_rare = rare_positives()
    X = scores if rare > common else 1 - scores
    soft = SoftVoteCombiner("precomputed_binary")
    model = LeastCostClassifierCV(soft, error_cost={rare: 19})
    model.fit(X, np.where(is_rare, rare, common))
    column = int(rare > common)
    found, p = explain(model, X).to_dict(), model.predict_proba(X)[:, column]
    assert set(found["probability_of"]) == {rare}
    assert set(found["reject_threshold"]) == {math.inf}
    assert_allclose(found["probability"], p)
    assert_allclose(found[f"expected_cost_{common}"], 19 * p)
    assert_allclose(found[f"expected_cost_{rare}"], 1 - p)
    assert_allclose(found["probability_fair"], scores["fair"], atol=1e-12)
    without = model.predict_proba(X.assign(fair=np.nan))[:, column]
    assert_allclose(found["without_fair"], without)

    row = np.flatnonzero((model.predict(X) == rare) & (p < 0.5))[0]
    declined, p = explain(model, X.iloc[[row]]), p[row]
    assert f'"{rare}" once its probability is over 5.0%.' in sentences(declined)
    assert (
        f'the answer is "{rare}". The ensemble gives "{rare}" a probability of '
        f'{p:.1%}. Answering "{rare}" is expected to cost {1 - p:.2f}, against '
        f'{19 * p:.2f} for "{common}".'
    ) in sentences(declined)
    assert f"{scores.strong[row]:.1%}" in Page(declined).texts


def test_costs_of_three_classes_and_a_row_without_votes():
    combiner, X, _, y = fit_stored(STORED[0])
    model = LeastCostClassifierCV(combiner, error_cost={"bee": 4}, reject_cost=0.6)
    X = np.vstack([np.full(5, None), X])
    found = explain(model.fit(X[1:], y), X).to_dict()
    expected = model.expected_costs(X)
    assert_allclose([found[f"expected_cost_{label}"] for label in CLASSES], expected.T)
    assert found["probability_of"] == [CLASSES[i] for i in expected.argmin(axis=1)]
    assert "No vote counts for any class. The ensemble" in sentences(
        explain(model, X[:1])
    )


def test_each_member_of_a_mixed_panel_shows_the_number_that_it_gives():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(X.sum(axis=1) > 0.5, "yes", "no")
    panel = [
        ("linear", LogisticRegression()),
        ("ridge", RidgeClassifier()),
        ("judge", lambda X: [Answer("yes" if x > 0 else "no", abs(x)) for x in X.T[0]]),
        ("flag", lambda X: np.where(X[:, 1] > 0, "yes", "no")),
    ]
    combiner = Combiner(panel, rules.Auto(), cv=2).fit(X, y)
    found, (linear, ridge, *_) = explain(combiner, X).to_dict(), combiner.estimators_
    assert [*found][-3:] == ["probability_linear", "score_ridge", "confidence_judge"]
    leader = np.equal(found["probability_of"], "yes").astype(int)
    assert_allclose(
        found["probability_linear"], linear.predict_proba(X)[range(200), leader]
    )
    assert_allclose(found["score_ridge"], ridge.decision_function(X))
    assert_allclose(found["confidence_judge"], abs(X[:, 0]))
    assert {'score for "yes"', "confidence"} <= {*Page(explain(combiner, X)).texts}


def test_items_new_members_and_many_rows():
    votes = pd.DataFrame({"ann": ["a"] * 12, "bo": "b"}, index=list("ABCDEFGHIJKL"))
    vote = VotingCombiner("precomputed", classes=["a", "b"]).fit(votes)
    explanation = explain(vote, VoteTable.from_wide(votes.assign(new="b")))
    assert explanation.to_dict()["effect_new"] == pytest.approx([2 / 3 - 1 / 2] * 12)
    text = str(pickle.loads(pickle.dumps(explanation)))
    assert "Row J: " in text
    assert text.endswith("to_dict() also has the other 2 rows.")


def test_names_and_labels_stay_text():
    vote, X, _ = binary_vote([[1, 1]] * 2, ["<b>x</b>", "y"])
    assert "<b>x</b>" in Page(explain(vote, X)).texts
    stored = VotingCombiner("precomputed", classes=["<i>", "z"]).fit([["<i>"]])
    assert not {"b", "i"} & {*Page(explain(stored, [["<i>"]])).tags}


def test_limits():
    scores = np.random.default_rng(0).dirichlet([1, 1], (300, 1000))
    y = np.arange(300) % 2
    median = SoftVoteCombiner("precomputed", rule="median").fit(scores, y)
    with pytest.raises(
        ValueError, match=r"too long with SoftVote\. Explain fewer rows"
    ):
        explain(median, scores)
    report = ensemble_report(median, scores, y)
    assert report.to_dict()["members"][0]["ensemble_accuracy_without"] is None
    assert "report on fewer rows" in sentences(report)

    long = pd.DataFrame({"i": range(5000), "m": range(5000), "l": 1})
    table = VoteTable.from_long(long, item="i", member="m", label="l")
    explanation = explain(
        VotingCombiner("precomputed", classes=[0, 1]).fit(table), table
    )
    with pytest.raises(ValueError, match=r"as in X\[:4000\]"):
        explanation.to_dict()


@pytest.mark.parametrize(
    "rule",
    [
        rules.DawidSkene(),
        rules.DecisionTemplates(),
        rules.GreedySelection(n_steps=3),
        rules.LocalSoftVote(),
        rules.Stack(passthrough=True),
    ],
    ids=repr,
)
def test_live_members_under_the_other_rules(rule):
    X, y = features()
    combiner = Combiner(members(), rule, cv=2, on_error="missing").fit(X, y)
    found = explain(combiner, X).to_dict()
    report = ensemble_report(combiner, X, y, scoring="neg_log_loss").to_dict()
    cells = np.arange(len(y)), np.searchsorted(CLASSES, found["leader"])
    combiner.estimators_[0].coef_ = None  # it now raises, and so is missing
    effect = found["support"] - combiner.predict_support(X)[cells]
    assert_allclose(found["effect_linear"], effect, atol=1e-9)
    loss = log_loss(y, combiner.predict_proba(X))
    assert report["members"][0]["ensemble_score_without"] == pytest.approx(-loss)


@pytest.mark.parametrize("alpha", [None, 0.7])
def test_a_cascade_is_described_by_its_own_answers(alpha):
    votes, y = simulate_votes([0.7] * 9, 2000, random_state=0)
    voters = [(f"m{i}", lambda X, i=i: X[:, i]) for i in range(9)]
    vote = VotingCombiner(voters, alpha=alpha).fit(votes, y)
    cascade = CascadeClassifier(FrozenEstimator(vote), max_changed=0.05, random_state=0)
    answers = cascade.fit(votes, y).predict(votes)
    found, differs = explain(cascade, votes).to_dict(), answers != vote.predict(votes)
    assert found["answer"] == answers.tolist()
    assert [r == "stopped early" for r in found["reason"]] == [*differs & (answers < 0)]
    assert "The cascade stopped" in sentences(explain(cascade, votes[differs][:1]))
    report = ensemble_report(cascade, votes, y)
    assert str(report).startswith("CascadeClassifier around a VotingCombiner")
    assert report.to_dict()["selective_accuracy"] == np.mean(
        (answers == y)[answers >= 0]
    )


def test_rows_keep_their_ids_and_silent_members_are_counted():
    votes = pd.DataFrame({"a": [1, 0], "b": [1, 0], "c": [None, 0]}, ["t-17", "t-4"])
    text = str(explain(VotingCombiner("precomputed", classes=[0, 1]).fit(votes), votes))
    first, second = text.split("Row t-4:")
    assert "Row t-17:" in first
    assert "1 other member had no vote." in first
    assert "no vote" not in second


def test_a_cascade_around_a_cost_model_is_explained_by_its_costs():
    X, y = rare_positives()
    live = [(name, lambda X, name=name: X[name].to_numpy()) for name in X]
    soft = FrozenEstimator(SoftVoteCombiner(live).fit(X, y))
    model = LeastCostClassifierCV(soft, error_cost={1: 20}, reject_cost=0.6).fit(X, y)
    cascade = CascadeClassifier(FrozenEstimator(model), max_changed=0.1, random_state=0)
    answers, whole = cascade.fit(X, y).predict(X), model.predict(X)
    found = explain(cascade, X).to_dict()
    assert found["answer"] == answers.tolist()
    assert_allclose(found["expected_cost_1"], model.expected_costs(X)[:, 1])
    assert_allclose(found["without_weak"], explain(model, X).to_dict()["without_weak"])
    unanswered = np.where(whole < 0, "cheaper to review", "stopped early")
    assert found["reason"] == [*np.where(answers < 0, unanswered, "answered")]
    assert "The cascade stopped" in sentences(explain(cascade, X[answers != whole]))
    assert "The cascade stopped" not in sentences(explain(cascade, X[answers == whole]))
