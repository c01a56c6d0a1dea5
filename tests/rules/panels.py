"""Simulated members, and the checks that the learned rules' tests share."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special
from sklearn.base import clone

from skcombine import Combiner, rules


def stored(rule, **arguments):
    return Combiner("precomputed", rule, **arguments)


def noisy_scores(n_rows=200, n_classes=3, n_members=5, seed=0):
    """Give (rows, members, classes) probabilities whose errors are shared, and y."""
    random = np.random.default_rng(seed)
    y = random.integers(n_classes, size=n_rows)
    shared = 1.5 * np.eye(n_classes)[y] + random.normal(size=(n_rows, n_classes))
    own = random.normal(size=(n_rows, n_members, n_classes))
    noise = np.linspace(1.2, 0.6, n_members)[:, None]
    return special.softmax(shared[:, None] + noise * own, axis=2), y


def with_gaps(scores, share):
    is_missing = np.random.default_rng(0).random(scores.shape[:2]) < share
    return np.where(is_missing[:, :, None], np.nan, scores)


def assert_weights_are_frequencies(rule, values, y, X=None, atol=1e-6):
    def outputs(rows):
        own_X = None if X is None else X[rows]
        return rules.Outputs(values[rows], np.unique(y), X=own_X)

    rows, weight = np.arange(len(y)), np.random.default_rng(0).integers(4, size=len(y))
    weighted = clone(rule).fit(outputs(rows), y, weight).support(outputs(rows))
    repeated = clone(rule).fit(outputs(rows.repeat(weight)), y.repeat(weight))
    assert_allclose(weighted, repeated.support(outputs(rows)), atol=atol)
    unweighted = clone(rule).fit(outputs(rows), y).support(outputs(rows))
    assert np.abs(weighted - unweighted).max() > 0.01


def assert_a_missing_member_is_like_a_refit(rule, scores, y, X=None):
    def outputs(values):
        return rules.Outputs(values, np.unique(y), X=X)

    muted = scores.copy()
    muted[:, -1] = muted[0] = np.nan
    support = clone(rule).fit(outputs(scores), y).support(outputs(muted))
    refit = clone(rule).fit(outputs(scores[:, :-1]), y).support(outputs(muted[:, :-1]))
    assert np.abs(support - refit).mean() < 0.025
    assert not support[0].any()
    assert_allclose(support[1:].sum(axis=1), 1)
