"""The tuner's limits still hold after its last fit."""

import numpy as np
import pytest

from skcombine import (
    TunedAlphaClassifierCV,
    VotingCombiner,
)
from skcombine.theory import simulate_votes
from tests.pools import (
    LEARNED,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("combiner", [VotingCombiner, *LEARNED])
@pytest.mark.parametrize("min_coverage", [0.2, 0.8])
def test_min_coverage_holds_for_the_refit(combiner, min_coverage):
    accuracies = [0.9, 0.9, 0.85]
    new = simulate_votes(accuracies, 5000, random_state=99).votes
    tuned = TunedAlphaClassifierCV(combiner("precomputed"), min_coverage=min_coverage)
    for seed in range(12):
        tuned.fit(*simulate_votes(accuracies, 1000, random_state=seed))
        assert np.mean(tuned.predict(new) != -1) > min_coverage - 0.04
