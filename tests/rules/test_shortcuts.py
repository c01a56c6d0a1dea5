"""Stopping early and leaving a member out give what combining everything gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skcombine import CascadeClassifier, Combiner, rules
from skcombine.inspection import ensemble_report
from tests.rules.panels import noisy_scores, stored, with_gaps

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N_MEMBERS = 7
ALPHAS = [None, 0.3, 0.7, 0.95, {0: 0.9}]
PANELS = {
    "binary": (2, 0, False),
    "gaps": (3, 0.3, False),
    "mostly gaps": (4, 0.7, False),
    "grades": (5, 0.2, True),
    "too many classes for tables": (140, 0.2, False),
}


def votes_of(n_classes, share_missing, is_ordered, n_rows=900):
    random = np.random.default_rng(0)
    shape = n_rows, N_MEMBERS
    y = np.arange(n_rows) % n_classes
    wrong = random.integers(n_classes, size=shape)
    if is_ordered:
        wrong = (y[:, None] + random.choice([-1, 1], shape)).clip(0, n_classes - 1)
    is_right = random.random(shape) < np.linspace(0.85, 0.4, N_MEMBERS)
    is_missing = random.random(shape) < share_missing * (1 + (y[:, None] == 0) / 3)
    return np.where(is_missing, np.nan, np.where(is_right, y[:, None], wrong)), y


def counting_members(asked):
    def member(column):
        def vote(X):
            asked.append(len(X))
            return X[:, column]

        return vote

    return [(f"m{column}", member(column)) for column in range(N_MEMBERS)]


@pytest.mark.parametrize("panel", PANELS)
@pytest.mark.parametrize("silence", ["ignore", "evidence"])
@pytest.mark.parametrize("rule", [rules.Auto(), rules.NaiveBayes(smoothing=0)], ids=str)
def test_early_exit_changes_no_answer(rule, silence, panel):
    votes, y = votes_of(*PANELS[panel])
    asked = []
    rule = clone(rule).set_params(silence=silence)
    model = Combiner(counting_members(asked), rule).fit(votes[:300], y[:300])
    for alpha in ALPHAS:
        expected = model.set_params(alpha=alpha, early_exit=False).predict(votes)
        asked.clear()
        assert_array_equal(model.set_params(early_exit=True).predict(votes), expected)
        if alpha is None and panel == "binary":
            assert sum(asked) < 0.9 * votes.size


@pytest.mark.parametrize("panel", PANELS)
@pytest.mark.parametrize("silence", ["ignore", "evidence"])
@pytest.mark.parametrize("alpha", [None, 0.8])
def test_a_cascade_of_auto_keeps_its_bound(alpha, silence, panel):
    votes, y = votes_of(*PANELS[panel], n_rows=3000)
    asked = []
    model = Combiner(counting_members(asked), rules.Auto(silence=silence), alpha=alpha)
    for max_changed, allowed in (0, 0), (0.03, 0.06):
        cascade = CascadeClassifier(model, max_changed=max_changed, random_state=0)
        cascade.fit(votes[:1500], y[:1500])
        expected = cascade.estimator_.predict(votes[1500:])
        asked.clear()
        assert np.mean(cascade.predict(votes[1500:]) != expected) <= allowed
    assert sum(asked) < votes[1500:].size


@pytest.mark.parametrize("level", ["probability", "score"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_gap_on_one_row_moves_no_other_rows_support(level, n_classes):
    scores, y = noisy_scores(n_classes=n_classes)
    model = stored(rules.Auto(level=level)).fit(scores, y)
    expected = model.predict_support(scores)[1:]
    scores[0, 0] = np.nan
    assert_allclose(model.predict_support(scores)[1:], expected, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 5, 60])
@pytest.mark.parametrize(
    "rule", [rules.Vote(), rules.WeightedVote(), rules.NaiveBayes()], ids=str
)
def test_the_earliest_vote_wins_a_tie_of_equal_members(rule, n_classes):
    y = np.arange(n_classes).repeat(5)
    model = stored(rule).fit(np.c_[y, y, y, y], y)
    votes = np.random.default_rng(0).integers(n_classes, size=(300, 4)).tolist()
    assert model.predict(votes).tolist() == [max(row, key=row.count) for row in votes]


@pytest.mark.parametrize("ratio", [1, 9e3, 1e9, 1e20])
@pytest.mark.parametrize(
    "rule", [rules.SoftVote(), rules.SoftVote("product"), rules.Borda()], ids=str
)
def test_a_member_left_out_is_a_missing_member(rule, ratio):
    scores, y = noisy_scores(n_classes=4)
    scores = with_gaps(np.round(scores * 8), 0.2)  # with ties and zeros
    scores /= scores.sum(axis=2, keepdims=True)
    rule = clone(rule).set_params(weights=[ratio, 1, 1, 3, 0])
    model = stored(rule).fit(scores, y)
    report = ensemble_report(model, scores, y).to_dict()
    for position, found in enumerate(report["members"]):
        muted = scores.copy()
        muted[:, position] = np.nan
        expected = np.mean(model.predict(muted) == y)
        assert found["ensemble_accuracy_without"] == pytest.approx(expected)


def test_the_classes_with_the_fewest_vetoes_compete():
    votes, y = votes_of(6, 0.2, False)
    rule = rules.NaiveBayes(smoothing=0, calibration=None)
    model = stored(rule).fit(votes[:30], y[:30])
    counts = model.rule_.confusion_matrices_
    chances = counts / counts.sum(axis=2, keepdims=True)
    n_all_vetoed = 0
    for row, support in zip(votes, model.predict_support(votes), strict=True):
        (members,) = np.nonzero(~np.isnan(row))
        factors = chances[members, :, row[members].astype(int)]
        n_vetoes = np.sum(factors == 0, axis=0)
        odds = factors.prod(axis=0, where=factors > 0) * (n_vetoes == n_vetoes.min())
        assert_allclose(support, odds / odds.sum(), atol=1e-10)
        n_all_vetoed += n_vetoes.min() > 0
    assert n_all_vetoed > 100

    report = ensemble_report(model, votes, y).to_dict()
    for position, found in enumerate(report["members"]):
        muted = np.where(np.arange(N_MEMBERS) == position, np.nan, votes)
        expected = np.mean(model.predict(muted) == y)
        assert found["ensemble_accuracy_without"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "rule", [rules.WeightedVote(), rules.NaiveBayes(), rules.Auto()]
)
@pytest.mark.parametrize("n_classes", [2, 5, 60])
@pytest.mark.parametrize("is_uneven", [False, True])
def test_an_alpha_at_a_rows_very_support_parts_the_rows_exactly(
    rule, n_classes, is_uneven
):
    random = np.random.default_rng(0)
    y = random.integers(n_classes, size=2000)
    if is_uneven:
        y *= random.random(2000) < 0.3
    strays = random.integers(n_classes, size=(2000, N_MEMBERS))
    is_right = random.random(strays.shape) < np.linspace(0.4, 0.7, N_MEMBERS)
    votes = np.where(is_right, y[:, None], strays)
    model = Combiner("precomputed", rule).fit(votes, y)
    answers = model.set_params(alpha=0).predict(votes)
    support = model.predict_support(votes)[np.arange(2000), answers]
    for level in support[:20]:
        # An alpha forgives one part in ten million, so these lie just to either side.
        for alpha in np.minimum(level * (1 + np.array([0.99e-7, 1.01e-7])), 1):
            expected = np.where(support >= alpha * (1 - 1e-7), answers, -1)
            assert_array_equal(model.set_params(alpha=alpha).predict(votes), expected)
