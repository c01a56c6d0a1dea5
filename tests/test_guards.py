"""Input that would give a wrong result gets a message whose advice works."""

import enum
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine.inspection import ensemble_report
from skcombine.theory import simulate_votes
from tests.pools import (
    LEARNED,
    STEPS,
    Spy,
    each_combiner,
    each_label_combiner,
    each_score_combiner,
    noisy_data,
    pool,
)

pytestmark = pytest.mark.filterwarnings("error")

Y = STEPS.ravel()


def free_form_answers():
    """Give five samples per question, of which the majority is right on 60%."""
    key = [f"answer {n}" for n in range(20)]
    samples = [
        [right, right.upper(), f" {right}", "no idea", f"slip {n}"]
        if n < 12
        else [f"trap {n}"] * 3 + [right, None]
        for n, right in enumerate(key)
    ]
    return samples, key


def test_free_form_answers():
    samples, key = free_form_answers()
    with pytest.raises(ValueError, match="classes='votes'") as caught:
        VotingCombiner("precomputed").fit(samples, key)
    assert "'missing'" not in str(caught.value)
    vote = VotingCombiner("precomputed", classes="votes")
    with pytest.warns(UserWarning, match="'x3' hardly ever agrees|'x4' hardly ever"):
        assert vote.fit(samples, key).score(samples, key) == 0.6
    with pytest.raises(ValueError, match="fit again"):
        vote.predict([["new"] * 5])


@pytest.mark.parametrize(
    ("votes", "y", "classes"),
    [
        ([[7, 7.0, np.nan], [3, 3, 7]], None, [3, 7]),
        ([["7", " 7", "3.0"]], [7], [3, 7]),
        ([["Paris", "paris ", "paris "], [4, "4", ""]], None, ["4", "paris"]),
        ([["paris", "Rome"]], ["Paris"], ["Paris", "Rome"]),
    ],
)
def test_one_class_for_all_spellings_of_an_answer(votes, y, classes):
    vote = VotingCombiner("precomputed", classes="votes").fit(votes, y)
    assert vote.classes_.tolist() == classes


def test_classes_from_votes_in_a_wrapper_and_where_they_make_no_sense():
    votes = [["a", "a", "b"]] * 9 + [["b", "b", "rare"]] * 1 + [["b"] * 3] * 9
    inner = VotingCombiner("precomputed", classes="votes")
    tuned = TunedAlphaClassifierCV(inner, reject_cost=0.3).fit(
        votes, [v[0] for v in votes]
    )
    assert tuned.classes_.tolist() == ["a", "b", "rare"]
    with pytest.raises(ValueError, match="fit again"):
        tuned.predict([["new"] * 3])
    with pytest.raises(ValueError, match=r"holds fractions such as 0\.2"):
        inner.fit([[0.2, 0.9]])
    with pytest.raises(ValueError, match="needs stored labels"):
        VotingCombiner(pool(), classes="votes").fit(STEPS, Y)


@each_label_combiner
@pytest.mark.parametrize(
    ("column", "advice"),
    [
        (np.linspace(0.1, 0.9, 30), "precomputed_binary"),
        (Y + 1, "never votes 0, so its labels may be shifted"),
        (np.array(["x", "y", "z"])[Y], "shifted or coded"),
        (np.arange(30), "such as an item id"),
    ],
)
def test_dropping_votes_is_not_advised_where_it_would_mislead(combiner, column, advice):
    table = pd.DataFrame({"good": np.roll(Y, 1), "bad": column})
    with pytest.raises(ValueError, match=advice) as caught:
        combiner("precomputed").fit(table, Y)
    assert "'missing'" not in str(caught.value)


@pytest.mark.parametrize("combiner", [VotingCombiner, WeightedVoteCombiner])
def test_dropping_a_real_share_of_votes_is_reported(combiner):
    y = np.array(["yes", "no"] * 50, dtype=object)
    votes = np.column_stack([y, y])
    votes[0, 0], votes[::4, 1] = "TIMEOUT", "Yes."
    with pytest.warns(
        UserWarning, match=r"drops 25 votes of member 'x1' .*'Yes\.'"
    ) as caught:
        combiner("precomputed", handle_unknown="missing").fit(votes, y)
    assert sum("drops" in str(warning.message) for warning in caught) == 1


@each_combiner
def test_a_column_that_holds_the_truth(combiner):
    votes, y = simulate_votes([0.8] * 4, 300, random_state=0)
    with pytest.warns(UserWarning, match="no error from 'x4'"):
        combiner("precomputed_binary").fit(np.column_stack([votes, y]), y)


@pytest.mark.parametrize("seed", range(3))
def test_honest_raters_with_few_votes_are_not_accused(seed):
    random = np.random.default_rng(seed)
    votes, y = simulate_votes(random.uniform(0.6, 0.97, 300), 500, random_state=seed)
    votes = np.where(random.random(votes.shape) < 0.06, votes, np.nan)
    is_spotless = ~(np.abs(votes - y[:, None]) > 0).any(axis=0)
    assert np.any(is_spotless & (np.isfinite(votes).sum(axis=0) >= 20))
    WeightedVoteCombiner("precomputed").fit(votes, y)


@each_label_combiner
def test_a_class_that_pandas_read_as_missing(combiner):
    text = "a,b\n" + "None,None\nMild,Mild\n" * 3
    y = ["None", "Mild"] * 3
    model = combiner("precomputed", classes=["Mild", "None"])
    for labels in [y] if combiner in LEARNED else [y, None]:
        with pytest.warns(UserWarning, match="'None', .*keep_default_na=False"):
            model.fit(pd.read_csv(io.StringIO(text)), labels)
    table = pd.read_csv(io.StringIO(text), keep_default_na=False)
    assert model.fit(table, y).predict(table).tolist() == y


def test_a_class_with_no_vote_and_no_y():
    votes = [["a", None], ["b", "b"]] * 40
    with pytest.warns(UserWarning, match="No member votes for 'c'"):
        VotingCombiner("precomputed", classes=["a", "b", "c"]).fit(votes)


@each_combiner
def test_minus_one_may_mean_unlabelled(combiner):
    X, y = noisy_data(n_classes=2)
    partly = np.where(np.arange(len(y)) % 3, -1, y)
    frozen = [("a", FrozenEstimator(GaussianNB().fit(X, y)))]
    with pytest.warns(
        UserWarning, match="-1, but classes= leaves it out.*'unlabelled'"
    ):
        combiner(pool(), classes=[0, 1]).fit(X, partly)
    with pytest.warns(UserWarning, match="-1, but no member"):
        combiner(frozen).fit(X, partly)
    combiner(pool()).fit(X, 2 * y - 1)


@each_label_combiner
def test_minus_one_that_no_stored_vote_names(combiner):
    votes, y = simulate_votes([0.8] * 3, 30, random_state=0)
    with pytest.warns(UserWarning, match="-1, but no member ever votes it"):
        combiner("precomputed").fit(votes, np.where(np.arange(30) < 10, -1, y))


@each_score_combiner
def test_minus_one_beside_stored_scores(combiner):
    with pytest.raises(ValueError, match="-1 in y means 'unlabelled'"):
        combiner("precomputed").fit(np.full((3, 4), 0.5), [-1, 0, 1])


def test_a_certificate_on_rows_that_a_member_has_seen():
    X, y = noisy_data(800)
    forest = RandomForestClassifier(40, random_state=0).fit(X[:400], y[:400])
    soft = SoftVoteCombiner([("forest", FrozenEstimator(forest)), pool()[1]])
    certified = CertifiedAlphaClassifier(soft, max_error=0.5, random_state=0)
    with pytest.warns(UserWarning, match="no error from 'forest'.* have not seen"):
        certified.fit(X[:400], y[:400])
    certified.fit(X[400:], y[400:])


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


@pytest.mark.parametrize("combiner", [VotingCombiner, *LEARNED])
@pytest.mark.parametrize("min_coverage", [0.2, 0.8])
def test_min_coverage_holds_for_the_refit(combiner, min_coverage):
    accuracies = [0.9, 0.9, 0.85]
    new = simulate_votes(accuracies, 5000, random_state=99).votes
    tuned = TunedAlphaClassifierCV(combiner("precomputed"), min_coverage=min_coverage)
    for seed in range(12):
        tuned.fit(*simulate_votes(accuracies, 1000, random_state=seed))
        assert np.mean(tuned.predict(new) != -1) > min_coverage - 0.04


class Kind(str, enum.Enum):  # noqa: UP042
    HAM = "ham"
    SPAM = "spam"


@each_combiner
@pytest.mark.parametrize("alpha", [None, 0.5])
def test_an_enum_comes_back_as_given(combiner, alpha):
    y = [Kind.HAM] * 15 + [Kind.SPAM] * 15
    model = combiner(pool()[1:], alpha=alpha, classes=Kind).fit(
        np.arange(30)[:, None], y
    )
    ham, spam = model.predict([[0], [29]])
    assert ham is Kind.HAM
    assert spam is Kind.SPAM


@pytest.mark.parametrize("small", [-5, 1])
def test_huge_labels_stay_apart(small):
    y = [small, 2**63 + 1, 2**63 + 3]
    for labels, classes in (y, None), ([small] * 3, y[1:]):
        vote = VotingCombiner("precomputed", classes=classes).fit(
            [[v] for v in y], labels
        )
        assert vote.predict([[v] for v in y]).tolist() == y


@pytest.mark.parametrize(
    ("top", "dtype"), [(2**53, float), (2**24, np.float32), (2**53, object)]
)
def test_a_float_that_may_be_a_rounded_id_is_refused(top, dtype):
    vote = VotingCombiner(
        "precomputed", classes=[top, top + 1], handle_unknown="missing"
    )
    with pytest.raises(ValueError, match="may have rounded"):
        vote.fit(np.array([[float(top + 1)], [np.nan]], dtype))


def test_dates_are_refused_with_a_way_out():
    y = np.array(["2024-01-01", "2025-01-01"], "datetime64[ns]")
    with pytest.raises(ValueError, match=r"dates .* y\.astype\(str\)"):
        VotingCombiner(pool()[2:]).fit([[0], [1]], y)
    vote = VotingCombiner(pool()[2:]).fit([[0], [1]], y.astype(str))
    assert_array_equal(vote.predict([[0], [1]]).astype(y.dtype), y)


class Shuffler(Spy):
    def fit(self, X, y, sample_weight=None):
        y[:], sample_weight[:] = y[::-1].copy(), 0
        return super().fit(X, y)


@each_combiner
def test_a_member_that_shuffles_y_harms_no_other(combiner, fits):
    y = Y.copy()
    combiner([("a", Shuffler()), ("b", Spy())]).fit(STEPS, y, sample_weight=Y + 1.0)
    assert_array_equal(y, Y)
    assert_array_equal(fits[1]["y"], Y)
    assert_array_equal(fits[1]["sample_weight"], Y + 1)


@pytest.mark.parametrize("freeze", [False, True])
def test_a_wrapper_sees_a_leak_that_a_fixed_rule_does_not(freeze):
    X, y = noisy_data()
    soft = SoftVoteCombiner(
        [
            (name, FrozenEstimator(m.fit(X, y)))
            for name, m in [("tree", DecisionTreeClassifier()), pool()[1]]
        ]
    )
    inner = FrozenEstimator(soft.fit(X, y)) if freeze else soft
    with pytest.warns(UserWarning, match="no error from 'tree'"):
        TunedAlphaClassifierCV(inner, reject_cost=0.2).fit(X, y)


def test_minus_one_is_reported_when_silence_is_evidence():
    votes, y = simulate_votes([0.8] * 3, 30, random_state=0)
    bayes = NaiveBayesCombiner("precomputed", silence="evidence")
    with pytest.warns(UserWarning, match="-1, but no member ever votes it"):
        bayes.fit(votes, np.where(np.arange(30) < 10, -1, y))


def test_a_batch_with_no_vote_is_not_answered_in_silence():
    unparsed = [("judge", lambda rows: [None] * len(rows))]
    vote = VotingCombiner(unparsed, classes=["fail", "pass"]).fit(range(8))
    with pytest.warns(UserWarning, match="any of the 8 rows"):
        assert set(vote.predict(range(8))) == {"fail"}
    assert set(vote.set_params(alpha="majority").predict(range(8))) == {"reject"}

    one_late_vote = [[None]] * 7 + [["pass"]]
    stored = VotingCombiner("precomputed", classes=["fail", "pass"]).fit([["pass"]])
    with pytest.warns(UserWarning, match="7 of the 8 rows"):
        assert stored.predict(one_late_vote)[-1] == "pass"


def test_probabilities_of_the_first_class_are_noticed():
    random = np.random.default_rng(0)
    y = np.where(random.random(300) < 0.1, "fraud", "ok")
    risk = 0.5 * (y == "fraud")[:, None] + 0.4 * random.random((300, 3))
    blend = SoftVoteCombiner("precomputed_binary")
    with pytest.warns(UserWarning, match="probability of 'fraud', pass 1 - X"):
        blend.fit(risk, y)
    assert blend.fit(1 - risk, y).score(1 - risk, y) == 1


def test_lookalike_classes_are_noticed_with_live_members():
    X, y = np.arange(6.0)[:, None], ["spam", "Spam ", "ham"] * 2
    with pytest.warns(UserWarning, match="differ only in spaces or letter case"):
        VotingCombiner([("tree", DecisionTreeClassifier())]).fit(X, y)


@pytest.mark.parametrize("wrapper", [CascadeClassifier, LeastCostClassifierCV])
def test_wrappers_also_warn_of_a_batch_with_no_vote(wrapper):
    votes, y = simulate_votes([0.8, 0.7, 0.7], 500, random_state=0)
    model = wrapper(WeightedVoteCombiner("precomputed"), random_state=0).fit(votes, y)
    with pytest.warns(UserWarning, match="any of the 8 rows"):
        model.predict(np.full((8, 3), np.nan))
