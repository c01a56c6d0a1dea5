"""Combiners work with skops, MultiOutputClassifier and MAPIE."""

import numpy as np
import pytest
import skops.io
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB

import skcombine
from skcombine import (
    CertifiedAlphaClassifier,
    Combiner,
    LabelEncodedClassifier,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    rules,
)
from tests.pools import ON_LABELS, ON_SCORES, PUBLIC_RULES, noisy_data, pool

ROWS, TRUTH = noisy_data(2000)
X, Y = ROWS[:300], TRUTH[:300]
WORDS = np.array(["ant", "bee", "cat"])
MEMBERS = pool()[:2]  # skops does not trust scikit-learn's own trees by default
PUBLIC_NAMES = {
    f"{module.__name__}.{name}"
    for module in (skcombine, rules)
    for name in module.__all__
}


def assert_round_trip(model, rows=X):
    saved = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert f"skcombine.{type(model).__name__}" in untrusted
    assert set(untrusted) <= PUBLIC_NAMES
    loaded = skops.io.loads(saved, trusted=untrusted)
    assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))


@pytest.mark.parametrize("rule", PUBLIC_RULES)
def test_skops_saves_every_rule_by_its_public_name(rule):
    assert_round_trip(Combiner(MEMBERS, rule(), cv=2, alpha={0: 0.7}).fit(X, Y))


@pytest.mark.parametrize(
    "model",
    [
        *(preset(MEMBERS, alpha=0.6) for preset in ON_LABELS + ON_SCORES),
        TunedAlphaClassifierCV(SoftVoteCombiner(MEMBERS), reject_cost=0.3, cv=2),
        CertifiedAlphaClassifier(SoftVoteCombiner(MEMBERS), max_error=0.5),
        LeastCostClassifierCV(
            SoftVoteCombiner(MEMBERS), error_cost={"ant": 3}, reject_cost=0.4, cv=2
        ),
        VotingCombiner(
            [
                ("coded", LabelEncodedClassifier(GaussianNB())),
                ("frozen", FrozenEstimator(GaussianNB().fit(X, WORDS[Y]))),
            ]
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_skops_saves_presets_wrappers_and_members_by_their_public_names(model):
    assert_round_trip(model.fit(X, WORDS[Y].astype(object)))


def test_skops_saves_boolean_keys_and_pairs():
    combiner = SoftVoteCombiner(MEMBERS, alpha={False: 0.9})
    assert_round_trip(combiner.fit(X, Y == 0))
    for error_cost in {False: 3}, {(False, True): 3}:
        wrapper = LeastCostClassifierCV(combiner, error_cost=error_cost, cv=2)
        assert_round_trip(wrapper.fit(X, Y == 0))


def test_skops_saves_a_combiner_of_stored_votes():
    votes = WORDS[np.where(X[:, :3] > 1, 0, Y[:, None])]
    assert_round_trip(NaiveBayesCombiner("precomputed").fit(votes, WORDS[Y]), votes)


@pytest.mark.parametrize(
    "model",
    [
        VotingCombiner(pool()),
        NaiveBayesCombiner(pool(), cv=2, alpha=0.8),
        TunedAlphaClassifierCV(SoftVoteCombiner(pool()), reject_cost=0.2, cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_error_for_a_multilabel_y_names_a_way_that_works(model):
    tags = np.column_stack([Y == 0, X[:, 0] > 0]).astype(int)
    with pytest.raises(ValueError, match="MultiOutputClassifier"):
        model.fit(X, tags)
    together = MultiOutputClassifier(model).fit(X, tags)
    answers, probabilities = together.predict(X), together.predict_proba(X)
    for column, y in enumerate(tags.T):
        alone = clone(model).fit(X, y)
        assert_array_equal(answers[:, column], alone.predict(X))
        assert_array_equal(probabilities[column], alone.predict_proba(X))


def assert_covers(sets):
    covered = sets[np.arange(1000), TRUTH[1000:], 0].mean()
    assert covered == pytest.approx(0.9, abs=0.04)  # three standard errors


@pytest.mark.parametrize("alpha", [None, 0.7])
def test_mapie_gives_sets_that_cover_the_true_class_whatever_alpha_is(alpha):
    y = WORDS[TRUTH]
    combiner = SoftVoteCombiner(pool(), alpha=alpha).fit(X, y[:300])
    conformal = SplitConformalClassifier(combiner, confidence_level=0.9, prefit=True)
    conformal.conformalize(ROWS[300:1000], y[300:1000])
    answers, sets = conformal.predict_set(ROWS[1000:])
    assert_covers(sets)
    assert_array_equal(answers, combiner.set_params(alpha=None).predict(ROWS[1000:]))


def test_mapie_fits_a_combiner_on_its_own_folds():
    conformal = CrossConformalClassifier(SoftVoteCombiner(pool()), cv=3, random_state=0)
    conformal.fit_conformalize(ROWS[:1000], TRUTH[:1000])
    assert_covers(conformal.predict_set(ROWS[1000:])[1])
