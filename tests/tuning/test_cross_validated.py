"""The wrappers that learn a decision on folds: their fits, refits and warnings."""

import pickle
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    LeastCostClassifierCV,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.exceptions import LeakWarning, QualityWarning
from skcombine.theory import simulate_votes
from tests.pools import Spy

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*best member", "ignore:Always answering"
)

WRAPPERS = [TunedAlphaClassifierCV, LeastCostClassifierCV]
each_wrapper = pytest.mark.parametrize(
    "wrap", [partial(kind, reject_cost=0.2) for kind in WRAPPERS], ids=["alpha", "cost"]
)
X, Y = make_classification(600, 6, n_informative=4, flip_y=0.1, random_state=0)
OLD, NEW = (X[:300], Y[:300]), (X[300:], Y[300:])
VOTES = simulate_votes([0.8, 0.75, 0.7, 0.7, 0.6], 1000, random_state=0)
LATER = simulate_votes([0.6, 0.7, 0.7, 0.75, 0.85], 1000, random_state=1)


class Counted(GaussianNB):
    n_fits = 0

    def fit(self, X, y, sample_weight=None):
        Counted.n_fits += 1
        return super().fit(X, y, sample_weight)


def members():
    Counted.n_fits = 0
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    return [("bayes", Counted()), ("tree", tree), ("linear", LogisticRegression())]


def decision_of(model):
    if isinstance(model, TunedAlphaClassifierCV):
        return np.concatenate(model.curve_)
    return [model.expected_cost_, model.reject_threshold_]


@each_wrapper
@pytest.mark.parametrize("rule", [rules.Stack(), rules.Auto(), rules.LocalSoftVote()])
def test_six_fits_give_the_combiner_that_its_own_fit_gives(wrap, rule):
    model = wrap(combiner := Combiner(members(), rule)).fit(*OLD)
    assert Counted.n_fits == 6
    alone = combiner.fit(*OLD).predict_proba(X)
    assert_allclose(model.estimator_.predict_proba(X), alone)


@each_wrapper
def test_live_members_decide_as_their_out_of_fold_outputs_do(wrap):
    live = wrap(SoftVoteCombiner(members(), rule="learned", cv=5)).fit(*OLD)
    outputs = [cross_val_predict(m, *OLD, method="predict_proba") for _, m in members()]
    stored = wrap(SoftVoteCombiner("precomputed", rule="learned", cv=5))
    stored.fit(np.stack(outputs, axis=1), OLD[1])
    assert_allclose(decision_of(live), decision_of(stored), rtol=1e-5)


@pytest.mark.parametrize(
    ("outer", "inner", "n_fits"),
    [
        (None, 5, 6),
        (5, "auto", 6),
        (TimeSeriesSplit(3), "auto", 4),
        (0.3, "auto", 1 + 1 + 5),
        (3, 5, 3 + 1 + 5),
        (KFold(4, shuffle=True), KFold(4, shuffle=True), 5),
        (RepeatedKFold(n_splits=2, n_repeats=2), 2, 4 + 1 + 2),
        (TimeSeriesSplit(3), TimeSeriesSplit(3), 4),
        (0.4, 0.4, 2),
        (2, "train", 3 * 2),
    ],
)
@pytest.mark.filterwarnings("ignore:cv='train'")
def test_the_combiners_folds_come_on_top_only_if_they_differ(outer, inner, n_fits):
    steps = make_pipeline(StandardScaler(), WeightedVoteCombiner(members(), cv=inner))
    model = LeastCostClassifierCV(steps, cv=outer, random_state=0).fit(*OLD)
    assert Counted.n_fits == n_fits
    assert model.score(*NEW) > 0.65


def test_steps_are_fitted_on_each_fold_so_noise_stays_noise():
    random = np.random.default_rng(0)
    noise, y = random.normal(size=(100, 2000)), np.arange(100) % 2
    steps = make_pipeline(SelectKBest(k=30), Combiner(members(), rules.Stack()))
    assert LeastCostClassifierCV(steps).fit(noise, y).expected_cost_ > 0.35


@pytest.mark.parametrize("routing", [False, True])
def test_steps_and_members_get_their_weights(routing, fits):
    rows, y = np.arange(30.0)[:, None], np.arange(30) % 2
    weight = rows.ravel() + 1
    with config_context(enable_metadata_routing=routing):
        scaler, spy, params = StandardScaler(), Spy(), {"sample_weight": weight}
        if routing:
            scaler.set_fit_request(sample_weight=True)
            spy.set_fit_request(sample_weight=True)
        else:
            params["scale__sample_weight"] = weight
        vote = WeightedVoteCombiner([("a", spy)])
        model = LeastCostClassifierCV(Pipeline([("scale", scaler), ("vote", vote)]))
        model.fit(rows, y, **params)
    assert len(fits) == 6
    for fit in fits:
        assert_allclose(fit["X"].ravel() @ fit["sample_weight"], 0, atol=1e-9)


def test_groups_for_the_combiner_serve_the_shared_folds():
    model = LeastCostClassifierCV(WeightedVoteCombiner(members()))
    model.fit(*OLD, estimator__groups=np.arange(300) % 10)
    assert Counted.n_fits == 5 + 1


@pytest.mark.parametrize("cv", [3, 5])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_trained_member_is_asked_once_about_each_row(cv, n_jobs):
    asked = []

    def judge(rows):
        asked.extend(rows[:, 0])
        return (rows[:, 1] > 0) * 1

    vote = WeightedVoteCombiner([*members(), ("judge", judge)])
    model = LeastCostClassifierCV(vote, cv=cv, n_jobs=n_jobs).fit(*OLD)
    model.refit_rule(*NEW)
    assert sorted(asked) == sorted(X[:, 0])


def test_memory_spares_every_fit_under_other_costs(tmp_path, monkeypatch):
    vote = WeightedVoteCombiner(members()[1:], memory=tmp_path)
    first = LeastCostClassifierCV(vote).fit(*OLD)
    monkeypatch.setattr(DecisionTreeClassifier, "_fit", None)
    second = LeastCostClassifierCV(vote, reject_cost=0.1).fit(*OLD)
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_a_kernel_is_cut_on_both_axes():
    on_kernel, on_rows = (
        LeastCostClassifierCV(WeightedVoteCombiner([("svm", SVC(kernel=kernel))]))
        for kernel in ("precomputed", "linear")
    )
    on_kernel.fit(OLD[0] @ OLD[0].T, OLD[1])
    assert_allclose(decision_of(on_kernel), decision_of(on_rows.fit(*OLD)))


@each_wrapper
@pytest.mark.parametrize("rule", [rules.Stack(), rules.SoftVote()])
def test_a_refit_equals_a_fit_on_frozen_members_with_the_new_arguments(wrap, rule):
    steps = make_pipeline(StandardScaler(), Combiner(members(), rules.WeightedVote()))
    model, weight = wrap(steps).fit(*OLD), np.arange(300) % 3 + 1
    before = model.estimator_
    model.set_params(estimator__combiner__rule=rule, reject_cost=0.3)
    assert model.refit_rule(*NEW, sample_weight=weight) is model
    assert Counted.n_fits == 6
    assert isinstance(before[-1].rule_, rules.WeightedVote)

    kept = [(n, FrozenEstimator(m)) for n, m in before[-1].named_estimators_.items()]
    frozen = make_pipeline(FrozenEstimator(before[0]), Combiner(kept, rule))
    fresh = wrap(frozen, reject_cost=0.3).fit(*NEW, sample_weight=weight)
    assert_allclose(decision_of(model), decision_of(fresh), rtol=1e-5)
    assert_array_equal(model.predict(X), fresh.predict(X))


@each_wrapper
def test_a_refit_that_fails_changes_nothing(wrap):
    votes, y = pd.DataFrame(LATER[0], columns=[*"abcde"]), LATER[1]
    model = wrap(WeightedVoteCombiner("precomputed")).fit(votes, y)
    model.set_params(cv=TimeSeriesSplit(2))
    before = joblib.hash(model)
    for arguments, message in [
        ((votes, y + 1), "classes 2 are new"),
        ((votes, None), "y"),
        ((votes.iloc[:, :3], y), "'d'|d\n"),
        ((votes, y, np.arange(1000) < 100), "zero on every test row"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.refit_rule(*arguments)
        assert joblib.hash(model) == before
    with pytest.raises(ValueError, match="replaced by VotingCombiner"):
        model.set_params(estimator=VotingCombiner("precomputed")).refit_rule(votes, y)


@pytest.mark.parametrize("cv", [GroupKFold(2), [(range(50), range(50, 100))]])
def test_a_refit_does_not_apply_old_splits_to_new_rows(cv):
    model = LeastCostClassifierCV(WeightedVoteCombiner("precomputed"), cv=cv)
    model.fit(*VOTES, groups=np.arange(1000) % 4).refit_rule(*LATER)
    fresh = clone(model).set_params(cv="auto").fit(*LATER)
    assert_allclose(decision_of(model), decision_of(fresh))


def test_a_refit_on_the_members_training_rows_is_a_leak():
    overfit = [("deep", DecisionTreeClassifier()), ("bayes", GaussianNB())]
    model = LeastCostClassifierCV(VotingCombiner(overfit)).fit(*OLD)
    with pytest.warns(LeakWarning, match="'deep'"):
        model.refit_rule(*OLD)


@each_wrapper
def test_a_refit_leaves_a_frozen_combiner_alone(wrap):
    vote = WeightedVoteCombiner("precomputed").fit(*VOTES)
    model, before = wrap(FrozenEstimator(vote)).fit(*VOTES), joblib.hash(vote)
    fresh = clone(model).fit(*LATER)
    assert_array_equal(decision_of(model.refit_rule(*LATER)), decision_of(fresh))
    assert joblib.hash(vote) == before
    assert not hasattr(CertifiedAlphaClassifier, "refit_rule")


@pytest.mark.parametrize("method", ["fit", "refit_rule", "partial_fit"])
@pytest.mark.parametrize(
    "kind", [*WRAPPERS, CertifiedAlphaClassifier, CascadeClassifier]
)
def test_a_later_fit_of_the_combiner_leaves_the_wrapper_alone(kind, method):
    vote = WeightedVoteCombiner("precomputed").fit(*VOTES)
    goals = {CertifiedAlphaClassifier: {"max_error": 0.1}, CascadeClassifier: {}}
    goal = goals.get(kind, {"min_coverage": 0.5})
    frozen = kind(FrozenEstimator(vote), **goal).fit(*VOTES)
    plain = kind(vote, random_state=0, **goal).fit(*VOTES)
    for model, inner in (frozen, vote), (plain, plain.estimator_):
        answers, proba = model.predict(LATER[0]), inner.predict_proba(LATER[0])
        getattr(inner, method)(*LATER)
        assert not np.allclose(inner.predict_proba(LATER[0]), proba)
        for each in model, pickle.loads(pickle.dumps(model)):
            assert_array_equal(each.predict(LATER[0]), answers)


@pytest.mark.parametrize("search", [False, True])
def test_a_later_fit_of_a_pipelines_steps_leaves_the_wrapper_alone(search):
    given = make_pipeline(StandardScaler(), SoftVoteCombiner(members()))
    given = (GridSearchCV(given, {}, cv=2) if search else given).fit(*OLD)
    model = CertifiedAlphaClassifier(FrozenEstimator(given), max_error=0.3).fit(*NEW)
    before = model.predict_proba(X)
    (given.best_estimator_ if search else given).fit(5 * X + 3, 1 - Y)
    assert_array_equal(model.predict_proba(X), before)
    assert_array_equal(model.estimator_.predict_proba(X), before)


@pytest.mark.parametrize("kind", WRAPPERS)
def test_over_twice_the_allowed_abstentions(kind):
    model = kind(WeightedVoteCombiner("precomputed"), min_coverage=0.9).fit(*VOTES)
    is_reviewed = model.predict(VOTES[0]) == -1
    sure, doubtful = VOTES[0][~is_reviewed][0], VOTES[0][is_reviewed][0]
    model.predict([doubtful] * 199)
    model.predict([doubtful] * 40 + [sure] * 160)
    with pytest.warns(QualityWarning, match=r"20.5% of these 200 .* allows 10.0%"):
        model.predict([doubtful] * 41 + [sure] * 159)


@pytest.mark.parametrize("inner", [CascadeClassifier, LeastCostClassifierCV])
@pytest.mark.parametrize("outer", [*WRAPPERS, CertifiedAlphaClassifier])
def test_only_a_cascade_wraps_a_wrapper(outer, inner):
    wrapped = inner(VotingCombiner("precomputed"))
    goal = {"reject_cost": 0.2} if outer in WRAPPERS else {}
    for nested in wrapped, make_pipeline(wrapped), FrozenEstimator(wrapped):
        with pytest.raises(ValueError, match="Only a cascade wraps"):
            outer(nested, **goal).fit(*VOTES)


@pytest.mark.parametrize("kind", [*WRAPPERS, CertifiedAlphaClassifier])
def test_frozen_steps_transform_the_rows_of_fit(kind):
    rows, vote = 50 * X + 100, SoftVoteCombiner(members(), random_state=0)
    goal = {"reject_cost": 0.2} if kind in WRAPPERS else {"max_error": 0.4}
    wrap, scaler = partial(kind, random_state=0, **goal), StandardScaler().fit(rows)
    inside = wrap(make_pipeline(FrozenEstimator(scaler), vote)).fit(rows, Y)
    outside = wrap(vote).fit(scaled := scaler.transform(rows), Y)
    assert_array_equal(inside.predict_proba(rows), outside.predict_proba(scaled))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_cost_model_refuses_rows_that_lack_a_class(freeze):
    X, y = make_classification(600, n_informative=5, n_classes=3, random_state=0)
    vote = SoftVoteCombiner([("bayes", GaussianNB())]).fit(X[:200], y[:200])
    model = LeastCostClassifierCV(FrozenEstimator(vote) if freeze else vote)
    model.fit(X[200:400], y[200:400])
    common = 400 + np.flatnonzero(y[400:] != 2)
    with pytest.raises(ValueError, match="y has no row of 2"):
        model.refit_rule(X[common], y[common])


def test_a_listed_class_may_be_absent_unless_it_has_a_cost():
    model = LeastCostClassifierCV(VotingCombiner("precomputed", classes=[0, 1, 2]))
    assert model.set_params(error_cost={1: 3}).fit(*VOTES).classes_.size == 3
    with pytest.raises(ValueError, match="y has no row of 2"):
        model.set_params(error_cost={2: 3}).fit(*VOTES)


def test_a_tuned_combiner_inside_another_asks_its_members_once():
    asked = []

    class Counted(GaussianNB):
        def predict_proba(self, X):
            asked.append(len(X))
            return super().predict_proba(X)

    X, y = make_classification(200, random_state=0)
    inner = SoftVoteCombiner([("bayes", Counted())])
    tuned = TunedAlphaClassifierCV(inner, min_coverage=0.9).fit(X, y)
    outer = SoftVoteCombiner([("tuned", FrozenEstimator(tuned))], alpha=0.1).fit(X, y)
    asked.clear()
    outer.predict(X[:50])
    assert asked == [50]


def test_a_cascade_keeps_a_member_that_its_frozen_wrapper_drops():
    wrapper = LeastCostClassifierCV(Combiner(members(), rules.Auto())).fit(*OLD)
    cascade = CascadeClassifier(FrozenEstimator(wrapper), random_state=0).fit(*NEW)
    before = cascade.predict(X)
    wrapper.set_params(estimator__bayes="drop").refit_rule(*NEW)
    assert_array_equal(cascade.predict(X), before)


def test_memory_tells_apart_what_other_steps_make(tmp_path):
    X, y = make_classification(200, random_state=0)

    def cost(n_components, memory):
        members = [("linear", LogisticRegression())]
        combiner = Combiner(members, rules.LearnedSoftVote(), memory=memory)
        steps = make_pipeline(PCA(n_components), combiner)
        return LeastCostClassifierCV(steps).fit(X, y).expected_cost_

    assert cost(1, None) != cost(10, None)
    for n_components in 1, 10, 1:
        assert cost(n_components, tmp_path) == cost(n_components, None)


@pytest.mark.parametrize("kind", WRAPPERS)
def test_the_coverage_holds_when_x_has_few_distinct_rows(kind):
    # Each fold's members give the big, doubtful group of rows another support.
    random = np.random.default_rng(0)
    kinds = np.repeat([0, 1, 2], [250, 375, 375])
    rows = np.eye(3)[kinds]
    soft = SoftVoteCombiner([("tree", DecisionTreeClassifier())])
    for _ in range(10):
        y = random.random(1000) < np.array([0.4, 0.05, 0.95])[kinds]
        model = kind(soft, min_coverage=0.85).fit(rows, y * 1)
        assert np.mean(model.predict(rows) == -1) <= 0.15


@pytest.mark.parametrize("rule", [rules.BehaviorKnowledgeSpace(), rules.Stack()])
def test_workers_leave_the_filters_of_warnings_alone(rule):
    before = list(warnings.filters)
    tuned = TunedAlphaClassifierCV(Combiner(members(), rule), reject_cost=0.2, n_jobs=2)
    for _ in range(3):
        tuned.fit(*OLD)
        assert warnings.filters == before
