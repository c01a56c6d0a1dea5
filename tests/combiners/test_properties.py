import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skcombine import NaiveBayesCombiner, VotingCombiner, WeightedVoteCombiner
from skcombine.theory import simulate_votes
from tests.pools import columns, each_label_combiner, each_learned, gappy_votes

pytestmark = pytest.mark.filterwarnings("ignore:There is no")

tables = st.builds(
    gappy_votes,
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([12, 80]),
    n_members=st.integers(1, 8),
    n_classes=st.integers(2, 5),
    missing=st.sampled_from([0, 0.3, 0.8]),
)
shares = st.sampled_from([0.2, 1 / 3, 0.5, 0.6, 0.75, 0.9, 1.0, np.inf])
alphas = st.none() | shares | st.dictionaries(st.integers(0, 1), shares)


def options_for(combiner, n_members):
    if combiner is VotingCombiner:
        weight = st.sampled_from([0, 0.1, 0.2, 0.3, 1, 2])
        weights = st.lists(weight, min_size=n_members, max_size=n_members).filter(any)
        own = {
            "weights": st.none() | weights,
            "tie_break": st.sampled_from(["first", "prior", "member"]),
            "share_of": st.sampled_from(["all", "cast"]),
        }
    else:
        extra = ["auto"] if combiner is NaiveBayesCombiner else []
        own = {
            "smoothing": st.sampled_from([0, 1, *extra]),
            "priors": st.sampled_from([None, "empirical"]),
            "calibration": st.sampled_from([None, "temperature", "discount"]),
        }
    return st.fixed_dictionaries(own)


def fitted(combiner, data):
    votes, y = data.draw(tables)
    options = data.draw(options_for(combiner, votes.shape[1]))
    half = len(y) // 2  # the other half holds patterns that fit has not seen
    model = combiner(columns(votes.shape[1]), classes=np.unique(y), **options)
    return model.fit(votes[:half], y[:half]), votes


@each_label_combiner
@given(table=tables, order=st.randoms())
def test_member_order_changes_no_support(combiner, table, order):
    votes, y = table
    members = columns(votes.shape[1])
    shuffled = order.sample(members, len(members))
    assert_allclose(
        combiner(shuffled).fit(votes, y).predict_support(votes),
        combiner(members).fit(votes, y).predict_support(votes),
        rtol=1e-9,
    )


@each_label_combiner
@given(data=st.data(), pair=st.lists(shares, min_size=2, max_size=2).map(sorted))
def test_a_higher_alpha_only_withdraws_answers(combiner, data, pair):
    model, votes = fitted(combiner, data)
    never, low, high = (model.set_params(alpha=a).predict(votes) for a in [None, *pair])
    assert np.all((low == never) | (low == -1))
    assert np.all((high == low) | (high == -1))


@each_label_combiner
@given(data=st.data(), alpha=alphas)
def test_predict_is_the_argmax_of_proba_where_it_answers(combiner, data, alpha):
    model, votes = fitted(combiner, data)
    without_alpha = model.predict_proba(votes)
    answers = model.set_params(alpha=alpha).predict(votes)
    assert_array_equal(model.predict_proba(votes), without_alpha)
    assert_allclose(without_alpha.sum(axis=1), 1)
    assert np.all((answers == without_alpha.argmax(axis=1)) | (answers == -1))


@each_label_combiner
@given(data=st.data(), alpha=alphas)
def test_early_exit_changes_no_label(combiner, data, alpha):
    model, votes = fitted(combiner, data)
    expected = model.set_params(alpha=alpha).predict(votes)
    assert_array_equal(model.set_params(early_exit=True).predict(votes), expected)


def test_the_tables_include_members_with_negative_weights():
    has_both_signs = []

    @given(table=tables)
    def collect(table):
        weights = WeightedVoteCombiner("precomputed").fit(*table).weights_
        has_both_signs.append(weights.min() < 0 < weights.max())

    collect()
    assert np.mean(has_both_signs) > 0.2


@each_learned
@pytest.mark.parametrize("calibration", [None, "temperature"])
def test_500_members_do_not_underflow(combiner, calibration):
    votes, y = simulate_votes([0.6] * 500, 200, n_classes=10, random_state=0)
    model = combiner("precomputed", calibration=calibration, alpha=0.99).fit(votes, y)
    assert_allclose(model.predict_support(votes).sum(axis=1), 1)
    assert_array_equal(model.predict(votes), y)
