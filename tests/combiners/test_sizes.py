"""Very many classes or members work, or are refused before fitting."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcombine import NaiveBayesCombiner, VotingCombiner, WeightedVoteCombiner
from skcombine.theory import simulate_votes
from tests.pools import (
    STEPS,
    Spy,
    columns,
    each_label_combiner,
)


@pytest.mark.parametrize("combiner", [VotingCombiner, WeightedVoteCombiner])
def test_20000_classes_need_no_table_of_rows_by_classes(combiner):
    votes, y = simulate_votes([0.9] * 5, 1000, n_classes=20_000, random_state=0)
    model = combiner(columns(5), classes=range(20_000)).fit(votes, y)
    tracemalloc.start()
    answers = model.predict(votes)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.mean(answers == y) > 0.99
    assert peak < 1000 * 20_000 * 8 / 10
    assert_array_equal(
        model.set_params(early_exit=True).predict(votes[:250]), answers[:250]
    )


@each_label_combiner
def test_thousands_of_members(combiner):
    votes, y = simulate_votes([0.6] * 3000, 40, n_classes=3, random_state=0)
    assert_array_equal(combiner("precomputed").fit(votes, y).predict(votes), y)


def test_naive_bayes_refuses_huge_tables_before_fitting(fits):
    with pytest.raises(ValueError, match=r"400,000,000 .* WeightedVoteCombiner"):
        NaiveBayesCombiner([("a", Spy())], classes=range(20_000)).fit(
            STEPS, STEPS.ravel()
        )
    assert not fits
