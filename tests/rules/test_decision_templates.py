import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestCentroid

from skcombine import rules
from tests.rules.panels import (
    assert_a_missing_member_is_like_a_refit,
    assert_weights_are_frequencies,
    noisy_scores,
    stored,
    with_gaps,
)

RULE = rules.DecisionTemplates()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_is_the_nearest_centroid_of_the_outputs(n_classes):
    scores, y = noisy_scores(n_classes=n_classes)
    model = pickle.loads(pickle.dumps(stored(RULE).fit(scores, y)))
    table = scores.reshape(len(y), -1)
    oracle = NearestCentroid().fit(table, y)
    assert_allclose(model.rule_.templates_.reshape(n_classes, -1), oracle.centroids_)
    assert_array_equal(model.predict(scores), oracle.predict(table))


def test_gaps_are_left_out_of_the_means_and_the_distances():
    scores, y = noisy_scores(n_members=8)
    scores = with_gaps(scores, 0.3)
    model = stored(RULE).fit(scores, y)
    templates = np.array([np.nanmean(scores[y == code], axis=0) for code in range(3)])
    assert_allclose(model.rule_.templates_, templates)
    distances = np.nansum((scores[:, None] - templates) ** 2, axis=(2, 3))
    assert_array_equal(model.predict(scores), distances.argmin(axis=1))


def test_no_other_temperature_fits_better_however_timid_the_members_are():
    scores, y = noisy_scores()
    proba = stored(RULE).fit(scores, y).predict_proba(scores)
    for power in 0.95, 1.05:
        other = proba**power / (proba**power).sum(axis=1, keepdims=True)
        assert log_loss(y, proba) < log_loss(y, other)
    timid = 0.99 / 3 + 0.01 * scores
    assert_allclose(stored(RULE).fit(timid, y).predict_proba(timid), proba, atol=1e-6)


def test_a_few_rows_that_are_all_right_do_not_make_it_certain():
    scores = np.array([[[0.9, 0.1]], [[0.1, 0.9]]])
    proba = stored(RULE).fit(scores, [0, 1]).predict_proba([[[0.6, 0.4]]])
    assert 0.6 < proba[0, 0] < 0.95


def test_weights_are_frequencies():
    assert_weights_are_frequencies(RULE, *noisy_scores())


def test_a_missing_member():
    assert_a_missing_member_is_like_a_refit(RULE, *noisy_scores(1000))


def test_a_class_that_y_lacks_can_still_win():
    scores, y = noisy_scores()
    model = stored(RULE, classes=range(3)).fit(scores[y == 1], y[y == 1])
    assert model.predict(np.eye(3)[:, None].repeat(5, axis=1)).tolist() == [0, 1, 2]


def test_members_that_say_nothing_useful():
    y, flat = [0, 1, 1], rules.Outputs(np.full((3, 2, 2), 0.5), [0, 1])
    assert_allclose(rules.DecisionTemplates().fit(flat, y).support(flat), 0.5)
    silent = rules.Outputs(flat.values * np.nan, [0, 1])
    assert_allclose(rules.DecisionTemplates().fit(silent, y).support(flat), 0.5)


def test_the_limit():
    with pytest.raises(ValueError, match="over the limit of 250,000,000"):
        RULE.fit(rules.Outputs(np.zeros((1, 3, 10_000)), range(10_000)), [0])
