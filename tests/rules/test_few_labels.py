"""Unproven members, telling silence, and ordered classes."""

import statistics

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.naive_bayes import CategoricalNB

from skcombine import Combiner, NaiveBayesCombiner, WeightedVoteCombiner, rules
from skcombine.theory import simulate_votes
from tests.pools import columns, each_learned, gappy_votes

pytestmark = pytest.mark.filterwarnings("error", "ignore:No member has a usable vote")


@pytest.mark.parametrize("seed", [3, 2])  # the average is above 0.4, and below it
def test_the_average_member_lends_votes_by_the_formula(seed):
    votes, y = gappy_votes(seed, 40, 5, 3, missing=0.5)
    right, cast = (votes == y[:, None]).sum(0), np.isfinite(votes).sum(0)
    lent = 10 * (1 - cast / 40)
    p = (right + lent * max(right.sum() / cast.sum(), 0.4) + 2 / 3) / (cast + lent + 2)
    weighted = WeightedVoteCombiner("precomputed", shrink_to="average").fit(votes, y)
    assert_allclose(weighted.weights_, np.log(2 * p / (1 - p)))
    assert_allclose(weighted.accuracies_, right / cast)


@each_learned
def test_both_readings_agree_on_a_full_table(combiner):
    votes, y = gappy_votes(0, missing=0)
    chance, average = (
        combiner("precomputed", shrink_to=to).fit(votes, y, sample_weight=y + 0.7)
        for to in ("chance", "average")
    )
    assert_array_equal(chance.predict_support(votes), average.predict_support(votes))


@each_learned
def test_many_unproven_members_get_a_warning_whose_advice_helps(combiner):
    votes, y = simulate_votes([0.8] * 100, 1000, random_state=0)
    votes = np.where(np.random.default_rng(0).random(votes.shape) < 0.05, votes, np.nan)
    with pytest.warns(UserWarning, match="members have under 5 votes .*'average'"):
        chance = combiner("precomputed").fit(votes[:20], y[:20]).score(votes, y)
    average = combiner("precomputed", shrink_to="average").fit(votes[:20], y[:20])
    assert average.score(votes, y) > chance + 0.05


def keyword_rules(n_rows):
    random = np.random.default_rng(0)
    y = (random.random(n_rows) < 0.3) * 1
    fires = random.random((n_rows, 4)) < np.where(y, 0.6, 0.03)[:, None]
    return np.where(fires, 1, np.nan), y


@pytest.mark.parametrize("calibration", [None, "temperature", "discount"])
def test_keyword_rules(calibration):
    votes, y = keyword_rules(40_000)
    bayes = NaiveBayesCombiner(columns(4), calibration=calibration)
    with pytest.warns(
        UserWarning, match="silence='evidence'|No member votes"
    ) as caught:
        bayes.fit(votes, y)
    assert any("'m0', 'm1', 'm2', 'm3' give no vote" in str(w.message) for w in caught)
    bayes.set_params(silence="evidence").fit(votes, y)
    hits = np.where(np.tri(3, 4, -1), 1, np.nan)
    assert_allclose(bayes.predict_support(hits)[:, 1], [0.012, 0.375, 0.967], 0.1, 0)
    assert bayes.confusion_matrices_.shape == (4, 2, 2)
    bayes.set_params(alpha=0.9, early_exit=True)
    assert bayes.predict(hits).tolist() == [0, -1, 1]


@pytest.mark.parametrize("smoothing", [0.5, 2])
def test_silence_is_one_more_category(smoothing):
    votes, y = gappy_votes(0, 200, 4, 3, missing=0.4)
    votes[:, 0] = np.nan_to_num(votes[:, 0])  # never silent, so it has no such category
    categories = np.nan_to_num(votes, nan=3)
    bayes = NaiveBayesCombiner(
        "precomputed", smoothing=smoothing, calibration=None, silence="evidence"
    )
    expected = (
        CategoricalNB(alpha=smoothing).fit(categories, y).predict_proba(categories)
    )
    assert_allclose(bayes.fit(votes, y).predict_support(votes), expected)


@pytest.mark.parametrize("seed", range(5))
def test_silence_by_chance_gets_no_warning(seed):
    votes, y = gappy_votes(seed, 400, 50, 4, missing=0.9)
    is_kept = (y == 0) | (np.arange(400) % 8 == 0)
    NaiveBayesCombiner("precomputed", shrink_to="average").fit(
        votes[is_kept], y[is_kept]
    )


@pytest.mark.parametrize("order", [None, ["poor", "fair", "good", "great", "best"]])
def test_the_median_vote_equals_the_lower_median(order):
    grades = gappy_votes(0, 100, 6, 5, missing=0.4)[0]
    grades[:, 0], grades[0] = np.arange(100) % 5, np.nan
    labels = np.array(order or [1, 2, 3, 5, 8], dtype=object)
    votes = np.where(np.isnan(grades), None, labels[np.nan_to_num(grades).astype(int)])
    classes = None if order else labels
    model = Combiner("precomputed", rules.MedianVote(order), classes=classes).fit(votes)
    support, answers = model.predict_support(votes), model.predict(votes)
    assert not support[0].any()
    for row, own, answer in zip(grades[1:], support[1:], answers[1:], strict=True):
        cast = row[np.isfinite(row)]
        middle = statistics.median_low(cast)
        assert answer == labels[int(middle)]
        assert own.sum() == own.max() == np.mean(np.abs(cast - middle) <= 1)


@pytest.mark.parametrize("order", [None, ["a"], ["a", "b", "a"]])
def test_an_order_that_does_not_place_every_class(order):
    model = Combiner("precomputed", rules.MedianVote(order))
    with pytest.raises(ValueError, match=r"needs to know the order|order must list"):
        model.fit([["a"], ["b"]], ["a", "b"])
