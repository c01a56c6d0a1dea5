import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import average_precision_score, make_scorer, roc_auc_score

from skcombine import (
    CascadeClassifier,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    VotingCombiner,
)
from skcombine.inspection import (
    CostCurveDisplay,
    DiversityDisplay,
    MemberDisplay,
    RejectCurveDisplay,
    ensemble_report,
)
from skcombine.metrics import make_reject_scorer
from tests.inspection.ensembles import rare_positives

from .test_displays import texts_of

X, y = rare_positives()
COSTS = {"error_cost": {1: 20}, "reject_cost": 0.6}


@pytest.fixture(scope="module")
def soft():
    return SoftVoteCombiner("precomputed_binary").fit(X, y)


@pytest.fixture(scope="module")
def model(soft):
    return LeastCostClassifierCV(soft, cv=2, **COSTS).fit(X, y)


def alone(name):
    soft = SoftVoteCombiner("precomputed_binary")
    return LeastCostClassifierCV(soft, cv=2, error_cost={1: 20}).fit(X[[name]], y)


def points(display):
    names = texts_of(display.ax_.get_yticklabels())
    return dict(zip(names, display.points_.get_xdata(), strict=True))


def half_widths(display):
    return np.diff(display.ax_.collections[0].get_segments(), axis=1)[:, 0, 0] / 2


def test_a_cost_model_draws_costs_with_the_cheapest_on_top(model):
    display, scorer = (
        MemberDisplay.from_estimator(model, X, y),
        make_reject_scorer(**COSTS),
    )
    members = ensemble_report(model, X, y, scoring=scorer).to_dict()["members"]
    assert points(display) == pytest.approx(
        {m["name"]: 1 - m["score"] for m in members}
    )
    assert [*points(display)][::4] == ["strong", "noise"]
    assert_allclose(display.line_.get_xdata(), 1 - scorer(model, X, y))
    assert display.ax_.get_xlabel().startswith("Mean cost")
    accuracy = np.mean(alone("strong").predict(X[["strong"]]) == y)
    assert display.accuracies[0] == pytest.approx(accuracy)


def test_any_scoring_has_intervals_that_follow_the_confidence(soft):
    wide, narrow = (
        MemberDisplay.from_estimator(soft, X, y, scoring="roc_auc", confidence=level)
        for level in (0.95, 0.5)
    )
    assert points(wide) == pytest.approx({m: roc_auc_score(y, X[m]) for m in X})
    # For a member that knows nothing, the variance is Mann and Whitney's.
    error = np.sqrt((len(y) + 1) / (12 * y.sum() * (1 - y).sum()))
    assert half_widths(wide)[-1] == pytest.approx(1.96 * error, rel=0.35)
    assert half_widths(narrow)[-1] == pytest.approx(0.674 * error, rel=0.35)


def test_members_that_never_vote_for_the_rare_class_are_told_apart(soft):
    display = MemberDisplay.from_estimator(soft, X, y)
    expected = {m: average_precision_score(y, X[m]) for m in X}
    assert points(display) == pytest.approx(expected)
    assert display.ax_.get_xlabel().startswith('Average precision for "1"')
    asked = MemberDisplay.from_estimator(soft, X, y, scoring="accuracy")
    assert_allclose(asked.points_.get_xdata(), 1 - y.mean())


def test_labels_of_a_rare_class_are_drawn_by_balanced_accuracy():
    votes = (X[["weak", "noise"]] > 0.05).astype(int)
    vote = VotingCombiner("precomputed").fit(votes, y)
    recalls = (votes[y == 1].mean() + 1 - votes[y == 0].mean()) / 2
    assert points(MemberDisplay.from_estimator(vote, votes, y)) == pytest.approx(
        recalls.to_dict()
    )


def test_too_few_rare_rows_give_no_interval(model):
    display = MemberDisplay.from_estimator(model, X[:60], y[:60])
    assert display.ax_.get_xlabel() == "Mean cost per row"


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("auc", "scoring must be one name"),
        (make_scorer(lambda *_: np.nan), "one number"),
    ],
)
def test_bad_scoring(soft, scoring, message):
    with pytest.raises(ValueError, match=message):
        MemberDisplay.from_estimator(soft, X, y, scoring=scoring)


def test_diversity_follows_the_costs(model):
    strong, fair = (alone(name).predict(X[[name]]) for name in ("strong", "fair"))
    display = DiversityDisplay.from_estimator(model, X, y)
    assert display.matrix[0, 1] == pytest.approx(np.mean(strong != fair))
    assert display.matrix[1, 4] < display.matrix[1, 2] / 3  # the copy stands out


def test_small_values_keep_their_digits():
    display = DiversityDisplay(matrix=[[0, 0.00033], [0.00033, 0]]).plot()
    assert texts_of(display.ax_.texts) == ["0.00033"] * 2


def test_a_cost_model_lies_on_its_reject_curve(model):
    display = RejectCurveDisplay.from_estimator(model, X, y)
    answers = model.predict(X)
    coverage = np.mean(answers >= 0)
    assert 0.5 < coverage < 1
    on_curve = np.interp(coverage, display.coverage[::-1], display.accuracy[::-1])
    assert on_curve == pytest.approx(np.mean(answers == y) / coverage)


def test_a_cascade_brings_the_costs_of_the_wrapper_inside():
    live = [(name, lambda X, name=name: X[name].to_numpy()) for name in X]
    inner = LeastCostClassifierCV(
        FrozenEstimator(SoftVoteCombiner(live).fit(X, y)), **COSTS
    )
    cascade = CascadeClassifier(FrozenEstimator(inner.fit(X, y)), random_state=0)
    display = CostCurveDisplay.from_estimator(cascade.fit(X, y), X, y)
    cost = 1 - make_reject_scorer(**COSTS)(cascade, X, y)
    assert display.current_point[1] == pytest.approx(cost)
    assert display.cost[-1] == pytest.approx(COSTS["reject_cost"])
