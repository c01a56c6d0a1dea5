import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcombine import VoteTable, rules
from skcombine.rules import _behavior_knowledge_space as module
from tests.pools import gappy_votes
from tests.rules.panels import assert_weights_are_frequencies, stored


def coded_votes(seed, n_rows=300, n_members=4, missing=0.2):
    votes, y = gappy_votes(seed, n_rows, n_members, missing=missing)
    return np.nan_to_num(votes, nan=-1).astype(int), y


def dense(votes):
    return rules.Outputs(votes, range(3))


def wide(votes):
    return pd.DataFrame(np.where(votes < 0, np.nan, votes)).add_prefix("m")


def long(votes):
    """Give a VoteTable in which each item lists its votes in an order of its own."""
    cells = wide(votes).reset_index().melt("index")
    cells = cells.sample(frac=1, random_state=0).sort_values("index", kind="stable")
    return VoteTable.from_long(cells, item="index", member="variable", label="value")


def brute_force(votes, y, new, smoothing):
    bayes = rules.NaiveBayes(calibration="discount").fit(dense(votes), y)
    support = bayes.support(dense(new))
    for row, posterior in zip(new, support, strict=True):
        agrees = (votes == row)[:, row >= 0].all(axis=1)
        if agrees.any() and row.max() >= 0:
            counts = np.bincount(y[agrees], minlength=3) + smoothing * posterior
            posterior[:] = counts / counts.sum()
    return support


@pytest.mark.parametrize("form", [wide, long])
@pytest.mark.parametrize("smoothing", [0, 10])
@pytest.mark.parametrize(
    ("n_members", "missing"), [(1, 0.2), (5, 0), (4, 0.4), (70, 0.96)]
)
def test_equals_brute_force(form, smoothing, n_members, missing):
    votes, y = coded_votes(0, 600, n_members, missing)
    model = stored(rules.BehaviorKnowledgeSpace(smoothing)).fit(
        form(votes[:400]), y[:400]
    )
    expected = brute_force(votes[:400], y[:400], votes, smoothing)
    assert_allclose(model.predict_support(form(votes)), expected, atol=1e-6)


def test_large_batches_are_cut_up_without_a_change(monkeypatch):
    votes, y = coded_votes(1)
    monkeypatch.setattr(module, "_MOST_PAIRS", 100)
    monkeypatch.setattr(module, "_BLOCK_ROWS", 64)
    rule = rules.BehaviorKnowledgeSpace().fit(dense(votes), y)
    assert_allclose(rule.support(dense(votes)), brute_force(votes, y, votes, 10))


def test_a_missing_member_does_not_hide_what_the_others_say_together():
    votes = np.random.default_rng(0).integers(2, size=(400, 3)).astype(float)
    y = votes[:, 0] != votes[:, 1]
    model = stored(rules.BehaviorKnowledgeSpace()).fit(votes, y * 1)
    refit = stored(rules.BehaviorKnowledgeSpace()).fit(votes[:, :2], y * 1)
    votes[:, 2] = np.nan
    proba = pickle.loads(pickle.dumps(model)).predict_proba(votes)
    assert_allclose(proba, refit.predict_proba(votes[:, :2]), atol=0.01)
    assert_array_equal(proba[:, 1] > 0.9, y)


def test_a_new_member_counts_as_one_with_no_validation_vote():
    votes, y = coded_votes(2)
    votes[0] = [-1, -1, -1, 2]
    unproven = np.where(np.arange(4) < 3, votes, -1)
    model = stored(rules.BehaviorKnowledgeSpace()).fit(long(votes[:, :3]), y)
    support = model.predict_support(long(votes))
    expected = rules.BehaviorKnowledgeSpace().fit(dense(unproven), y)
    assert_allclose(support, expected.support(dense(votes)), atol=1e-6)
    has_old = unproven.max(axis=1) >= 0
    assert_allclose(support[has_old], model.predict_support(long(votes[has_old, :3])))
    assert_allclose(support[0], 1 / 3, atol=0.05)


def test_telling_silence_gets_the_warning_of_naive_bayes():
    votes, y = coded_votes(0, missing=0)
    votes[y == 0, 0] = -1
    with pytest.warns(UserWarning, match="naive Bayes use it .* silence='evidence'"):
        rules.BehaviorKnowledgeSpace().fit(dense(votes), y)


@pytest.mark.filterwarnings("ignore:How often")  # copied rows look like strong evidence
def test_weights_are_frequencies():
    assert_weights_are_frequencies(rules.BehaviorKnowledgeSpace(), *coded_votes(3))


def test_one_row_or_none_to_learn_from():
    rule = rules.BehaviorKnowledgeSpace(0).fit(dense([[0, 1]]), [2])
    assert rule.support(dense([[0, 1], [-1, -1]])).tolist() == [[0, 0, 1], [0, 0, 0]]
    rule.fit(dense([[-1, -1]]), [2])
    assert_allclose(rule.support(dense([[0, 1]])), 1 / 3)


@pytest.mark.parametrize("smoothing", [-1, np.inf, "auto"])
def test_bad_smoothing(smoothing):
    with pytest.raises(ValueError, match="smoothing must be a finite number"):
        stored(rules.BehaviorKnowledgeSpace(smoothing)).fit([[0], [1]], [0, 1])


def test_the_limit():
    votes = np.column_stack(np.divmod(np.arange(251_000), 1000))
    with pytest.raises(ValueError, match=r"251,000 patterns.*over the limit"):
        rules.BehaviorKnowledgeSpace().fit(
            rules.Outputs(votes, range(1000)), votes[:, 0]
        )
