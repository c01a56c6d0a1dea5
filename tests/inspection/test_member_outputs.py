import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from skcombine import BordaCombiner, Combiner, SoftVoteCombiner, VotingCombiner
from skcombine.inspection import ensemble_report, member_outputs, member_table

from .ensembles import KINDS, STORED, features, fit_stored, members


@pytest.mark.parametrize("kind", [Combiner, SoftVoteCombiner, VotingCombiner])
def test_a_member_with_a_threshold_is_judged_by_its_own_labels(kind):
    X, y = make_classification(400, weights=[0.85], class_sep=0.6, random_state=0)
    eager = FixedThresholdClassifier(GaussianNB(), threshold=0.05)
    pairs = [("eager", make_pipeline(eager)), ("plain", GaussianNB())]
    combiner = kind(pairs).fit(X[:200], y[:200])
    X, y = X[200:], y[200:]
    labels = np.column_stack([member.predict(X) for member in combiner.estimators_])
    assert np.any(labels[:, 0] != labels[:, 1])

    assert_array_equal(member_outputs(combiner, X), labels)
    accuracies = np.mean(y == labels.T, axis=1)
    assert_allclose(member_table(combiner, X, y)["accuracy"], accuracies)
    report = ensemble_report(combiner, X, y, scoring="recall").to_dict()
    recalls = [member["score"] for member in report["members"]]
    assert_allclose(recalls, labels[y == 1].mean(axis=0))


def literal_ranks(scores):
    return [
        sum(other > score for other in scores) + (list(scores).count(score) + 1) / 2
        for score in scores
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_live_members_give_every_level(kind):
    X, y = features()
    combiner = kind([("gone", "drop"), *members()]).fit(X, y)
    labels = np.column_stack([m.predict(X) for m in combiner.estimators_])
    support = np.stack([m.predict_proba(X) for m in combiner.estimators_], axis=1)

    assert_array_equal(member_outputs(combiner, X), labels)
    assert_allclose(member_outputs(combiner, X, level="support"), support)
    ranks = [[literal_ranks(scores) for scores in row] for row in support]
    assert_array_equal(member_outputs(combiner, X, level="rank"), ranks)
    oracle = member_outputs(combiner, X, y, level="oracle")
    assert oracle.dtype == float
    assert_array_equal(oracle, labels == y[:, None])


@pytest.mark.parametrize("template", STORED, ids=repr)
def test_a_missing_vote_is_none_and_in_the_oracle_nan(template):
    combiner, X, votes, y = fit_stored(template)
    assert member_outputs(combiner, X).tolist() == votes.tolist()
    oracle = member_outputs(combiner, X, pd.Series(y), level="oracle")
    assert_array_equal(
        oracle, np.where(np.equal(votes, None), np.nan, votes == y[:, None])
    )


def test_labels_are_those_of_transform():
    votes = [[1, "2", None], [2.0, 1, "TIMEOUT"]]
    vote = VotingCombiner("precomputed", classes=[1, 2], handle_unknown="missing")
    labels = member_outputs(vote.fit([[1, 2, 1]]), votes)
    assert_array_equal(labels, [[1, 2, np.nan], [2, 1, np.nan]])
    assert_array_equal(labels, vote.transform(votes))


@pytest.mark.parametrize("kind", [BordaCombiner, SoftVoteCombiner])
def test_stored_scores_give_ranks_and_a_copy_of_the_supports(kind):
    scores = np.array([[[0.4, 0.2, 0.4], [np.nan] * 3]])
    combiner = kind("precomputed", classes=[0, 1, 2]).fit(
        np.nan_to_num(scores, nan=1 / 3)
    )
    ranks = member_outputs(combiner, scores, level="rank")
    assert_array_equal(ranks, [[[1.5, 3, 1.5], [np.nan] * 3]])
    support = member_outputs(combiner, scores, level="support")
    assert_array_equal(support, scores)
    assert not np.shares_memory(support, scores)


def test_margins_give_ranks_but_no_support():
    X, y = features()
    vote = VotingCombiner([*members(), ("ridge", RidgeClassifier())]).fit(X, y)
    margins = vote.named_estimators_.ridge.decision_function(X)
    ranks = member_outputs(vote, X, level="rank")[:, -1]
    assert_array_equal(ranks, list(map(literal_ranks, margins)))
    with pytest.raises(ValueError, match=r"predict_proba.*lack: 'ridge'\. Use"):
        member_outputs(vote, X, level="support")


def test_stored_margins_are_not_taken_for_supports():
    scores = [[[0.2, 0.8], [-3.0, 3.0]]]
    borda = BordaCombiner("precomputed", classes=[0, 1]).fit(scores)
    with pytest.raises(ValueError, match=r"Member 'x1' has the score -3\.0"):
        member_outputs(borda, scores, level="support")


@pytest.mark.parametrize("level", ["rank", "support"])
def test_labels_alone_give_no_scores(level):
    votes = pd.DataFrame({"ann": [0, 1], "bob": [1, 1]})
    stored = VotingCombiner("precomputed").fit(votes, [0, 1])
    with pytest.raises(ValueError, match="lack: 'ann', 'bob'"):
        member_outputs(stored, votes, level=level)
    live = VotingCombiner([("rule", lambda X: X["ann"])]).fit(votes, [0, 1])
    with pytest.raises(ValueError, match="lack: 'rule'"):
        member_outputs(live, votes, level=level)


@pytest.mark.parametrize(
    ("y", "level", "message"),
    [
        ([0, 1], "proba", "level must be one of .*got 'proba'"),
        (None, "oracle", "one label per row"),
        ([0], "oracle", "each of the 2 rows"),
        (["0", "1"], "oracle", "another kind"),
        ([0, None], "oracle", "missing labels"),
    ],
)
def test_bad_arguments(y, level, message):
    votes = [[0, 1], [1, 1]]
    vote = VotingCombiner("precomputed").fit(votes, [0, 1])
    with pytest.raises(ValueError, match=message):
        member_outputs(vote, votes, y, level=level)


def test_a_true_label_that_is_no_class_matches_no_vote():
    votes = [["a", None], ["b", None], ["a", "a"]]
    vote = VotingCombiner("precomputed", classes=["a", "b"]).fit(votes)
    with pytest.warns(UserWarning, match="y has 'y', 'z' on 2 of its 3 rows"):
        oracle = member_outputs(vote, votes, ["y", "z", "a"], level="oracle")
    assert_array_equal(oracle, [[0, np.nan], [0, np.nan], [1, 1]])
