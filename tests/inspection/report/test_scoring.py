import numpy as np
import pytest
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import (
    average_precision_score,
    f1_score,
    get_scorer,
    log_loss,
    recall_score,
    roc_auc_score,
)

from skcombine import (
    BordaCombiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    VotingCombiner,
)
from skcombine.inspection import ensemble_report
from skcombine.metrics import make_reject_scorer
from tests.inspection.ensembles import STORED, fit_stored, rare_positives
from tests.inspection.report.test_report import sentences


def assert_scores_are_the_scorers(found, scorer, model, X, y):
    assert found["score"] == pytest.approx(scorer(model, X, y))
    for i, member in enumerate(found["members"]):
        muted = X.copy()
        muted[:, i] = np.nan
        assert member["ensemble_score_without"] == pytest.approx(
            scorer(model, muted, y)
        )


@pytest.mark.parametrize("template", STORED[2::2], ids=repr)
@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss"])
def test_scores_are_of_answering_every_row(template, scoring):
    combiner, X, _, y = fit_stored(template, alpha=0.45)
    found = ensemble_report(combiner, X, y, scoring=scoring).to_dict()
    combiner.set_params(alpha=None)
    assert_scores_are_the_scorers(found, get_scorer(scoring), combiner, X, y)


def test_members_are_scored_on_their_own_rows_and_classes_on_real_answers():
    combiner, X, votes, y = fit_stored(STORED[0], alpha=0.4)
    found = ensemble_report(combiner, X, y, scoring="f1_macro").to_dict()
    for member, own in zip(found["members"], votes.T, strict=True):
        rows = np.not_equal(own, None)
        expected = f1_score(y[rows], own[rows].astype(str), average="macro")
        assert member["score"] == pytest.approx(expected)
    answers = combiner.predict(X)
    for label, of_class in found["per_class"].items():
        assert of_class["recall"] == recall_score(y == label, answers == label)
        assert of_class["coverage"] == np.mean(answers[y == label] != "reject")


def test_the_reject_scorer_sees_abstentions_through_a_wrapper_too():
    frame, y = rare_positives()
    X, costs = frame.to_numpy(), {"error_cost": {1: 20}, "reject_cost": 0.5}
    soft = SoftVoteCombiner("precomputed_binary", alpha=0.96).fit(X, y)
    scorer = make_reject_scorer(**costs)
    for model in soft, LeastCostClassifierCV(FrozenEstimator(soft), **costs).fit(X, y):
        found = ensemble_report(model, X, y, scoring=scorer).to_dict()
        assert 0 < found["coverage"] == np.mean(model.predict(X) >= 0) < 1
        assert_scores_are_the_scorers(found, scorer, model, X, y)
        assert found["constant_score"] == pytest.approx(
            max(1 - 20 * y.mean(), y.mean())
        )


def test_a_rare_class():
    X, y = rare_positives()
    soft = SoftVoteCombiner("precomputed_binary").fit(X, y)
    report = ensemble_report(soft, X, y, scoring="average_precision")
    found, text = report.to_dict(), sentences(report)
    assert str(report).splitlines()[3].endswith("never answered: 1.")
    burden = max(
        X, key=lambda m: average_precision_score(y, X.drop(columns=m).mean(axis=1))
    )
    assert burden != "strong"
    assert f"Leaving out {burden} gains the most" in text
    assert "accuracy" not in text
    assert "Matan" not in text
    assert found["constant_score"] == pytest.approx(y.mean())
    assert found["best_scoring_member"]["name"] == "strong"
    for member in found["members"]:
        assert member["score"] == average_precision_score(y, X[member["name"]])
    assert [pair["members"] for pair in found["near_copies"]] == [["fair", "copy"]]
    text = sentences(ensemble_report(soft, X, y))
    assert "no better than that of always answering 0" in text
    assert "accuracy says little" in text


def test_votes_that_agree_only_on_the_common_class_are_no_copies():
    y = (np.arange(1000) < 50).astype(int)
    votes = np.zeros((1000, 4), int)
    votes[:9, 0] = votes[:6, 1] = votes[10:12, 1] = 1
    vote = VotingCombiner("precomputed").fit(votes, y)
    assert ensemble_report(vote, votes, y).to_dict()["near_copies"] == []


def test_no_member_is_dropped_to_reach_a_constant_answer():
    y = (np.arange(100) < 5).astype(int)
    votes = np.column_stack([np.arange(100) < 15, np.zeros(100)]).astype(int)
    vote = VotingCombiner("precomputed", weights=[2, 1]).fit(votes, y)
    assert "no better than a constant answer" in sentences(
        ensemble_report(vote, votes, y)
    )


@pytest.mark.filterwarnings("ignore:The y_p.* do not sum to one")
def test_rounded_probabilities_are_not_taken_for_margins():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=600)
    logits = np.array([3, 0.5, 0.5])[:, None] * np.eye(3)[y, None]
    X = softmax(logits + rng.normal(size=(600, 3, 3)), axis=2).round(3)
    assert not np.allclose(X.sum(axis=2), 1)
    soft = SoftVoteCombiner("precomputed").fit(X, y)
    report = ensemble_report(soft, X, y, scoring="neg_log_loss")
    scores = [member["score"] for member in report.to_dict()["members"]]
    expected = [-log_loss(y, X[:, member]) for member in range(3)]
    assert scores == pytest.approx(expected, abs=1e-4)
    assert "does not beat its best member, x0" in sentences(report)


def test_margins_keep_their_order():
    margins = np.random.default_rng(0).normal(size=(60, 2, 1)) * [-1, 1]
    margins[1:, 1], y = np.nan, np.arange(60) % 2
    borda = BordaCombiner("precomputed").fit(margins, y)
    found = ensemble_report(borda, margins, y, scoring="roc_auc").to_dict()
    expected = [roc_auc_score(y, margins[:, 0, 1]), None]  # one row has no AUC
    assert [member["score"] for member in found["members"]] == expected


@pytest.mark.parametrize(
    ("y", "scoring", "message"),
    [
        (None, "f1", "needs the true labels"),
        ([0, 1], "F1", "scoring must be one name"),
        ([0, 1], ["f1"], "scoring must be one name"),
        ([0, 1], f1_score, "make_scorer"),
        ([0, 1], lambda *_: np.nan, "scoring must give one number"),
        ([0, 1], lambda model, X, y: model.predict(X[:1]), "the same X"),
        ([None, None], None, "y has no label on any row"),
        ([None], None, "inconsistent numbers"),
    ],
)
def test_bad_arguments(y, scoring, message):
    vote = VotingCombiner("precomputed", classes=[0, 1]).fit([[0], [1]])
    with pytest.raises(ValueError, match=message):
        ensemble_report(vote, [[0], [1]], y, scoring=scoring)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "scoring", ["precision_macro", "balanced_accuracy", "f1_macro"]
)
def test_members_whose_rows_lack_a_class_are_scored_in_silence(scoring):
    y = np.arange(90) % 3
    votes = np.column_stack([np.roll(y, 30) * (np.arange(90) > 9), y, y]).astype(float)
    votes[:, 1] = votes[:, 2] = np.nan
    votes[[0, 1, 3, 4], 1] = 0, 1, 2, 1  # its rows have no class 2
    votes[0, 2] = 0
    vote = VotingCombiner("precomputed", classes=range(3)).fit(votes)
    found = ensemble_report(vote, votes, y, scoring=scoring).to_dict()
    expected = {"precision_macro": 2 / 3, "balanced_accuracy": 3 / 4, "f1_macro": 5 / 9}
    scores = [member["score"] for member in found["members"]]
    assert scores[1:] == [pytest.approx(expected[scoring]), None]
