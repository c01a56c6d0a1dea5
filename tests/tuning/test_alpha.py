import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skcombine import (
    CertifiedAlphaClassifier,
    NaiveBayesCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
)
from skcombine.metrics import (
    coverage_score,
    make_reject_scorer,
    reject_cost_score,
    reject_curve,
    selective_accuracy_score,
)
from skcombine.theory import simulate_votes
from tests.pools import (
    STEPS,
    Locked,
    Spy,
    each_combiner,
    gappy_votes,
    noisy_data,
    pool,
)

Y = STEPS.ravel()
each_chooser = pytest.mark.parametrize(
    "chooser",
    [
        lambda inner: TunedAlphaClassifierCV(inner, reject_cost=0.3, random_state=0),
        lambda inner: CertifiedAlphaClassifier(inner, max_error=0.4, random_state=0),
    ],
    ids=["tuned", "certified"],
)


class BruteForce:
    """Predicts each fold again for every alpha."""

    def __init__(self, combiner, X, y, weight):
        self.X, self.y, self.given = X, y, {"reject_label": -1, "sample_weight": weight}
        self.folds = [
            (clone(combiner).fit(X[train], y[train], sample_weight=weight[train]), test)
            for train, test in StratifiedKFold(3).split(X, y)
        ]
        self.support = self.pooled(lambda model, X: model.predict_support(X))
        self.alphas = [*np.setdiff1d(self.support.max(axis=1), 0), np.inf]

    def pooled(self, method):
        order = np.argsort(np.concatenate([test for _, test in self.folds]))
        return np.concatenate([method(m, self.X[test]) for m, test in self.folds])[
            order
        ]

    def score(self, metric, alpha, **goal):
        answers = self.pooled(lambda model, X: model.set_params(alpha=alpha).predict(X))
        return metric(self.y, answers, **self.given, **goal)


@pytest.fixture(scope="module", params=["plain", "bayes"])
def case(request):
    votes, y = gappy_votes(4, 90, n_members=3, n_classes=2, missing=0.1)
    votes[:, 0] = np.where(np.arange(90) % 4, y, 1 - y)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    combiner = {
        "plain": VotingCombiner("precomputed", weights=[2, 1, 1], tie_break="member"),
        "bayes": NaiveBayesCombiner("precomputed"),
    }[request.param]

    def tune(**goal):
        tuned = TunedAlphaClassifierCV(combiner, cv=3, **goal)
        return tuned.fit(votes, y, sample_weight=weight)

    return tune, BruteForce(combiner, votes, y, weight)


@pytest.mark.parametrize("reject_cost", [0.02, 0.15, 0.3, 1])
def test_least_cost_equals_brute_force(case, reject_cost):
    tune, brute = case
    goal = {"metric": reject_cost_score, "reject_cost": reject_cost}
    best = max(brute.score(alpha=alpha, **goal) for alpha in [None, *brute.alphas])
    chosen = tune(reject_cost=reject_cost).alpha_
    assert brute.score(alpha=chosen, **goal) == pytest.approx(best)
    assert (chosen is None) == (brute.score(alpha=None, **goal) == pytest.approx(best))


@pytest.mark.parametrize("min_coverage", [0.1, 0.5, 1])
def test_best_accuracy_equals_brute_force(case, min_coverage):
    tune, brute = case

    def merit(alpha):
        coverage = brute.score(coverage_score, alpha)
        is_enough = coverage >= min_coverage
        return is_enough and round(
            brute.score(selective_accuracy_score, alpha), 12
        ), coverage

    tuned = tune(min_coverage=min_coverage)
    assert merit(tuned.alpha_) == max(map(merit, [None, *brute.alphas]))
    weight = brute.given["sample_weight"]
    expected = reject_curve(
        brute.y, brute.support, classes=[0, 1], sample_weight=weight
    )
    assert_allclose(tuned.curve_, expected)


def test_when_no_answer_is_worth_it():
    votes, y = simulate_votes([0.6] * 3, 500, random_state=0)
    tuned = TunedAlphaClassifierCV(VotingCombiner("precomputed"), reject_cost=0.01)
    assert tuned.fit(votes, y).alpha_ == np.inf
    assert set(tuned.predict(votes)) == {-1}


@each_chooser
@each_combiner
def test_any_combiner_in_a_pipeline(chooser, combiner):
    X, y = noisy_data(400)
    y = np.array(["a", "b", "c"])[y]
    steps = [("skip", "passthrough"), ("scale", StandardScaler())]
    model = chooser(Pipeline([*steps, ("vote", combiner(pool(), alpha=np.inf))])).fit(
        X, y
    )
    inner = model.estimator_.set_params(vote__alpha=model.alpha_)
    assert_array_equal(model.predict(X), inner.predict(X))
    assert set(model.predict(X)) >= {"a", "b", "c"}
    assert_array_equal(model.predict_proba(X), inner.predict_proba(X))
    assert_array_equal(
        model.predict_support(X), inner[-1].predict_support(inner[:-1].transform(X))
    )
    scorer = make_reject_scorer(reject_cost=0.1)
    assert scorer(make_pipeline(model), X, y) == scorer(inner, X, y)


@each_chooser
def test_a_frozen_combiner_is_not_fitted_and_all_rows_count(chooser, fits):
    y = (np.arange(30) > 26) * 1
    vote = VotingCombiner([("a", Spy())], alpha=np.inf).fit(STEPS, y)
    model = chooser(FrozenEstimator(vote)).fit(STEPS, y)
    assert len(fits) == 1
    assert vote.alpha == np.inf
    assert model.score(STEPS, y) == 0.9


@each_chooser
def test_what_cannot_be_wrapped(chooser):
    search = GridSearchCV(VotingCombiner(pool()), {})
    for inner in GaussianNB(), search, None:
        with pytest.raises(ValueError, match="estimator must be one of"):
            chooser(inner).fit(STEPS, Y)
    with pytest.raises(NotFittedError):
        chooser(FrozenEstimator(VotingCombiner(pool()))).fit(STEPS, Y)


@each_chooser
@pytest.mark.filterwarnings("ignore:The rare classes")
def test_a_class_that_a_fold_lacks(chooser):
    for position in range(0, 60, 6):
        y = np.where(np.arange(60) == position, -1, np.arange(60) % 2)
        model = chooser(VotingCombiner("precomputed")).fit(y[:, None], y)
        assert model.reject_label_ == -2
        assert_array_equal(model.predict(y[:, None]), y)


@pytest.mark.parametrize("routing", [False, True])
def test_the_tuner_fits_once_a_fold_and_forwards_weights_and_groups(routing, fits):
    rows, groups = np.arange(30)[:, None], np.arange(30) % 6
    with config_context(enable_metadata_routing=routing):
        spy = Spy().set_fit_request(sample_weight=True) if routing else Spy()
        inner = make_pipeline(WeightedVoteCombiner([("a", spy)], cv=2))
        tuned = TunedAlphaClassifierCV(inner, reject_cost=0.1, cv=3)
        tuned.fit(rows, Y, sample_weight=rows.ravel(), groups=groups)
    assert len(fits) == 3 + 1 + 2
    for fit in fits:
        assert_array_equal(fit["sample_weight"], fit["X"].ravel())
        assert set(np.bincount(groups[fit["X"].ravel()])) <= {0, 5}


def test_the_tuner_in_parallel():
    X, y = noisy_data()
    one, two = (
        TunedAlphaClassifierCV(WeightedVoteCombiner(pool()), min_coverage=0.5, n_jobs=n)
        for n in (1, 2)
    )
    assert_array_equal(one.fit(X, y).curve_, two.fit(X, y).curve_)
    two.set_params(estimator=VotingCombiner([("locked", Locked())]))
    assert two.fit(STEPS, Y).score(STEPS, Y) == 1


def test_bad_arguments(fits):
    inner = VotingCombiner([("a", Spy())])
    for chooser, params, message in [
        (TunedAlphaClassifierCV(inner), {}, "exactly one of"),
        (TunedAlphaClassifierCV(inner, reject_cost=1, cv=1), {}, "cv must"),
        (
            TunedAlphaClassifierCV(inner, reject_cost=1, cv=[([0, 1], [2])]),
            {"sample_weight": np.arange(30) != 2},
            "zero on every test row",
        ),
        (CertifiedAlphaClassifier(inner, max_error=5), {}, "max_error must"),
        (CertifiedAlphaClassifier(inner, confidence=1), {}, "confidence must"),
        (CertifiedAlphaClassifier(inner, holdout=0.99), {}, "no row to fit on"),
        (CertifiedAlphaClassifier(inner), {"groups": Y}, "groups cannot be used"),
        (CertifiedAlphaClassifier(inner), {"sample_weight": Y}, "independent rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            chooser.fit(STEPS, Y, **params)
    assert not fits


@pytest.mark.filterwarnings("ignore:No alpha can be certified")
def test_the_guarantee_holds_on_dependent_members():
    def draw(n_rows, seed):
        accuracies = np.linspace(0.65, 0.85, 7)
        return simulate_votes(accuracies, n_rows, correlation=0.3, random_state=seed)

    combiner = WeightedVoteCombiner("precomputed").fit(*draw(2000, 0))
    votes, y = draw(200_000, 1)
    population = reject_curve(y, combiner.predict_support(votes), classes=[0, 1])
    certified = CertifiedAlphaClassifier(
        FrozenEstimator(combiner), max_error=0.08, confidence=0.9
    )
    alphas = [certified.fit(*draw(1000, 2 + trial)).alpha_ for trial in range(200)]
    chosen = np.searchsorted(population.alphas, np.multiply(alphas, 1 - 1e-7))
    errors = np.append(1 - population.accuracy, 0)
    assert errors[0] > 0.1
    assert np.mean(errors[chosen] > 0.08) <= 0.1
    coverage = np.append(population.coverage, 0)
    assert coverage[chosen].mean() > 0.75 * coverage[errors <= 0.08].max()


def test_the_fewest_rows_that_can_certify():
    # 0.95^59 is the first power under 0.05.
    vote = FrozenEstimator(VotingCombiner("precomputed", classes=[0, 1]).fit([[0, 0]]))
    certified = CertifiedAlphaClassifier(vote)
    assert certified.fit([[0, 0]] * 59, [0] * 59).alpha_ == 1
    for rows in [[0, 0]] * 58, [[0, 1]] * 99:
        with pytest.warns(UserWarning, match="at least 59 held-out rows"):
            assert certified.fit(rows, [0] * len(rows)).alpha_ == np.inf
    assert certified.predict([[0, 0]]).tolist() == [-1]


def test_the_certified_combiner_never_sees_the_held_out_rows(fits):
    certified = CertifiedAlphaClassifier(VotingCombiner([("a", Spy())]), max_error=0.99)
    certified.fit(np.arange(30)[:, None], np.zeros(30))
    assert [len(fit["X"]) for fit in fits] == [21]


@each_chooser
def test_labels_that_a_frozen_combiner_does_not_know(chooser):
    frozen = FrozenEstimator(VotingCombiner(pool()).fit(STEPS, Y))
    with pytest.warns(UserWarning, match="y has 7, but the frozen estimator knows"):
        chooser(frozen).fit(STEPS, np.where(np.arange(30) == 0, 7, Y))


class Sampler:
    def fit_resample(self, X, y):
        return X, y


def test_a_sampler_in_a_pipeline_is_skipped_when_predicting():
    # imbalanced-learn's Pipeline is scikit-learn's, with such steps.
    vote = VotingCombiner(pool()).fit(STEPS, Y)
    frozen = FrozenEstimator(Pipeline([("sample", Sampler()), ("vote", vote)]))
    tuned = TunedAlphaClassifierCV(frozen, reject_cost=0.1).fit(STEPS, Y)
    assert_array_equal(tuned.predict(STEPS), Y)
