"""The shortcuts for many rows and many classes give what the plain way gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.base import clone

from skcombine import Combiner, VoteTable, rules
from skcombine.theory import simulate_votes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def noisy_votes(n_rows, n_members, n_classes, share_missing=0.0):
    random = np.random.default_rng(0)
    shape = n_rows, n_members
    y = (n_classes * random.random(n_rows) ** 2).astype(int)
    is_right = random.random(shape) < np.linspace(0.7, 0, n_members)
    votes = np.where(is_right, y[:, None], random.integers(n_classes, size=shape))
    return np.where(random.random(shape) < share_missing, np.nan, votes), y


@pytest.mark.parametrize(
    "rule",
    [rules.Auto(), rules.NaiveBayes(), rules.WeightedVote(), rules.DawidSkene()],
    ids=str,
)
def test_equal_rows_count_as_often_as_they_occur(rule):
    votes, y = noisy_votes(3000, 4, 3, 0.2)
    votes = np.nan_to_num(votes, nan=-1).astype(int)
    outputs = rules.Outputs(votes, range(3))
    # Rows that say which members were asked are never merged.
    apart = rules.Outputs(votes, range(3), validated=np.ones(votes.shape))
    expected = clone(rule).fit(apart, y).support(outputs)
    assert_allclose(clone(rule).fit(outputs, y).support(outputs), expected, atol=1e-5)


def test_a_sample_of_merged_rows_keeps_the_common_ones(monkeypatch):
    votes, y = simulate_votes([0.7] * 9, 30_000, n_classes=3, random_state=0)
    votes[::2] = votes[::2, :1]  # half of the rows share nine patterns
    model = Combiner("precomputed", rules.WeightedVote())
    expected = model.fit(votes, y).rule_.discounts_
    monkeypatch.setattr("skcombine.rules._fitter._MOST_CELLS", 30_000)
    assert_allclose(model.fit(votes, y).rule_.discounts_, expected, rtol=0.1)


@pytest.mark.parametrize("form", [np.asarray, VoteTable.from_wide])
@pytest.mark.parametrize("n_labels", [4, 1000])
@pytest.mark.parametrize(
    "rule",
    [
        rules.Vote([2, 1, 1, 0, 1]),
        rules.Vote([2, 1, 1, 0, 1], tie_break="prior"),
        rules.WeightedVote(),
        rules.WeightedVote(priors="empirical", chance_correction=False),
        rules.WeightedVote(calibration="discount"),
        rules.Auto(),
    ],
    ids=str,
)
def test_many_classes_are_decided_as_if_each_were_scored(rule, n_labels, form):
    votes, y = noisy_votes(1500, 5, 200, 0.3)
    votes[:1000, 0] = np.nan_to_num(votes[:1000, 0])
    model = Combiner("precomputed", rule, classes=range(200))
    model.fit(form(votes[:n_labels]), y[:n_labels])
    support = model.predict_support(form(votes))
    answers = model.predict(form(votes))
    top = support[np.arange(1500), answers]
    if getattr(rule, "calibration", None) == "temperature":  # a bias may tilt it
        weights = model.rule_.weights_[:, None]
        scores = np.sum((votes[:, :, None] == np.arange(200)) * weights, axis=1)
        support = special.softmax(scores + np.log(model.rule_.class_prior_), axis=1)
        support[np.isnan(votes).all(axis=1)] = 0
    is_leader = support >= support.max(axis=1, keepdims=True) * (1 - 1e-9)
    assert is_leader[np.arange(1500), answers].all()
    is_alone = is_leader.sum(axis=1) == 1
    for row in np.flatnonzero(~is_alone & support.any(axis=1)):
        is_active = getattr(model.rule_, "weights_", getattr(rule, "weights", 0))
        cast = votes[row, np.not_equal(is_active, 0) & ~np.isnan(votes[row])]
        backed = [vote for vote in cast.astype(int) if is_leader[row, vote]]
        if backed and getattr(rule, "tie_break", None) != "prior":
            assert answers[row] == backed[0]
    for alpha in np.quantile(top[is_alone], [0.2, 0.5, 0.8]):
        expected = np.where(is_alone & (top >= alpha), answers, -1)
        found = model.set_params(alpha=alpha).predict(form(votes))
        is_clear = np.abs(top / alpha - 1) > 1e-5
        assert_array_equal(found[is_clear], expected[is_clear])
