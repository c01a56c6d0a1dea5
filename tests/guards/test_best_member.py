"""A rule that loses to its best member gets a warning whose advice works."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    NaiveBayesCombiner,
    VoteTable,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine.inspection import ensemble_report
from skcombine.theory import simulate_votes

pytestmark = pytest.mark.filterwarnings("error")


def outvoted(n_rows, seed=0):
    """Give the votes of one good member and five that share their errors, and y."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=n_rows)
    is_wrong = random.random((n_rows, 6)) < [0.12, *[0.03] * 5]
    is_wrong[:, 1:] ^= random.random((n_rows, 1)) < 0.25
    return y[:, None] ^ is_wrong, y


@pytest.mark.parametrize("form", [np.asarray, VoteTable.from_wide])
@pytest.mark.parametrize("combiner", [WeightedVoteCombiner, NaiveBayesCombiner])
def test_a_rule_behind_its_best_member_names_a_remedy_that_works(combiner, form):
    (X, y), (X_new, y_new) = outvoted(1000), outvoted(3000, seed=1)
    X, X_new = (form(pd.DataFrame(x).add_prefix("x")) for x in (X, X_new))
    with pytest.warns(UserWarning, match="calibration='discount'") as caught:
        model = combiner("precomputed").fit(X, y)
    alone = np.mean(outvoted(1000)[0][:, 0] == y)
    figures = f"{model.score(X, y):.1%} of the validation rows, and 'x0' alone on "
    assert f"{figures}{alone:.1%}" in str(caught[0].message)
    assert model.score(X_new, y_new) < 0.8
    assert model.set_params(calibration="discount").fit(X, y).score(X_new, y_new) > 0.86


def test_a_gap_is_not_clear_from_few_rows_however_often_they_count():
    X, y = outvoted(60)
    model = WeightedVoteCombiner("precomputed").fit(X, y, sample_weight=[50] * 60)
    assert model.score(X, y) < np.mean(X[:, 0] == y)
    members = [(f"m{m}", lambda X, m=m: X[:, m]) for m in range(6)]
    members.append(("new", DecisionTreeClassifier(min_impurity_decrease=1)))
    cv = ShuffleSplit(40, test_size=0.5, random_state=0)
    WeightedVoteCombiner(members, cv=cv).fit(X, y)


def test_chosen_priors_may_give_up_accuracy():
    NaiveBayesCombiner("precomputed", priors=[0.9, 0.1]).fit(*outvoted(1000))


def test_an_equal_ensemble_is_seldom_called_worse_than_the_best_of_many():
    vote = VotingCombiner("precomputed", weights=[1] + [0] * 29, classes=[0, 1])
    found = []
    for seed in range(60):
        votes, y = simulate_votes([0.8] * 30, 300, random_state=seed)
        found.append(
            ensemble_report(vote.fit(votes), votes, y).to_dict()["best_member"]
        )
    assert np.mean([best["p_value"] < 0.05 for best in found]) > 0.15
    assert np.mean([best["adjusted_p_value"] < 0.05 for best in found]) <= 0.05
