"""The default folds, and that every route to out-of-fold outputs keeps them honest."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_iris, make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.inspection import compare_rules
from skcombine.theory import simulate_votes
from tests.pools import Spy, noisy_data, pool

TREE = "tree", DecisionTreeClassifier(random_state=0)
LINEAR = "linear", LogisticRegression()
NEAREST = "knn", KNeighborsClassifier(1)


def held_out(fits, n_rows):
    """Give the rows that each fold's Spy did not get, if X numbers the rows."""
    return [np.setdiff1d(np.arange(n_rows), fit["X"]) for fit in fits[1:]]


def densely(X):
    return X.toarray() if sparse.issparse(X) else X


def oversampled(y):
    rare = np.flatnonzero(y)
    added = np.random.default_rng(0).choice(rare, len(y) - 2 * len(rare))
    return np.random.default_rng(0).permutation(np.r_[np.arange(len(y)), added])


def test_an_oversamplers_copies_do_not_hand_the_say_to_a_full_tree():
    X, y = make_classification(
        5000, weights=[0.95], flip_y=0, class_sep=0.6, random_state=0
    )
    rows = oversampled(y[:1000])

    def recall(cv="auto", **groups):
        model = Combiner([TREE, LINEAR], rules.Auto(), cv=cv)
        answers = model.fit(X[rows], y[rows], **groups).predict(X[1000:])
        return recall_score(y[1000:], answers)

    assert recall() == pytest.approx(recall(5, groups=rows), abs=0.05)
    assert recall() > recall(5) + 0.1


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        sparse.csr_array,
        lambda X: X[:, :, None],
        lambda X: X.tolist(),
        lambda X: [f"row {first}" for first in X[:, 0]],
        lambda X: pd.DataFrame(X).assign(text="a", gap=np.nan).rename(columns=str),
        pl.DataFrame,
    ],
)
def test_copies_share_a_fold_in_any_container(container, fits):
    y = (np.arange(200) < 20) * 1
    rows = oversampled(y)
    X = container(np.column_stack([rows, rows % 2]))
    member = make_pipeline(FunctionTransformer(densely), Spy())
    NaiveBayesCombiner([("a", member)]).fit(X, y[rows], a__spy__hint=rows)
    assert len(fits) == 6
    for fit in fits[1:]:
        seen, counts = np.unique(fit["hint"], return_counts=True)
        assert len(seen) == 160
        assert_array_equal(counts, np.bincount(rows)[seen])


def test_rows_that_repeat_by_nature_are_seen_in_training():
    random = np.random.default_rng(0)
    X = random.integers(2, size=(2000, 6))
    y = X[:, :3].sum(axis=1) % 2 * X[:, 3]
    assert WeightedVoteCombiner([TREE]).fit(X, y).accuracies_[0] == 1


@pytest.mark.parametrize("n_rows", [300, 3001])
def test_the_folds_are_even_and_made_of_short_runs(n_rows, fits):
    y = np.arange(n_rows) % 3 == 0
    NaiveBayesCombiner([("a", Spy())]).fit(np.arange(n_rows)[:, None], y)
    fold = np.full(n_rows, -1)
    for number, rows in enumerate(held_out(fits, n_rows)):
        assert (fold[rows] == -1).all()
        fold[rows] = number
    for own in fold[y], fold[~y]:
        assert np.ptp(np.bincount(own, minlength=5)) <= 1
        runs = np.diff(np.flatnonzero(np.diff(own, prepend=-1, append=-1)))
        assert len(runs) >= 25
        assert 4 <= runs.min() <= runs.max() <= 20


def test_a_file_sorted_by_site_is_judged_as_a_shuffled_one():
    random = np.random.default_rng(0)
    site = np.repeat(np.arange(5), 400)
    X = np.column_stack([site, random.normal(size=2000)])
    y = (X[:, 1] > 0) ^ (site % 2 == 0)
    shuffled = StratifiedKFold(shuffle=True, random_state=0)
    expected = np.mean(cross_val_predict(TREE[1], X, y, cv=shuffled) == y)
    model = WeightedVoteCombiner([TREE])
    assert model.fit(X, y).accuracies_[0] == pytest.approx(expected, abs=0.01)
    table = compare_rules(model, X, y, rules=[rules.Vote()]).to_dict()
    assert_allclose(table["score"], expected, atol=0.01)
    assert model.set_params(cv=5).fit(X, y).accuracies_[0] < expected - 0.2


MANY = np.arange(20_000)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "y", "params", "n_folds"),
    [
        (NaiveBayesCombiner, MANY % 7, {}, 1),
        (WeightedVoteCombiner, MANY % 2, {}, 1),
        (lambda spy: Combiner(spy, rules.Auto("label")), MANY % 2, {}, 1),
        (NaiveBayesCombiner, MANY[:10_000] % 2, {}, 2),
        (NaiveBayesCombiner, MANY % 50 == 0, {}, 3),
        (NaiveBayesCombiner, MANY % 200 == 0, {}, 5),
        (NaiveBayesCombiner, MANY % 2, {"sample_weight": MANY < 7000}, 3),
        (NaiveBayesCombiner, MANY % 2, {"groups": MANY // 400}, 5),
        (lambda spy: NaiveBayesCombiner(spy, cv=5), MANY % 2, {}, 5),
        (lambda spy: Combiner(spy, rules.BehaviorKnowledgeSpace()), MANY % 2, {}, 5),
        (lambda spy: LeastCostClassifierCV(NaiveBayesCombiner(spy)), MANY % 2, {}, 5),
    ],
)
def test_folds_stop_once_the_rule_has_rows_enough(model, y, params, n_folds, fits):
    model([("a", Spy())]).fit(MANY[: len(y), None], y, **params)
    assert len(fits) == 1 + n_folds


def test_copies_do_not_count_as_rows_enough(fits):
    rows = oversampled(y := (MANY < 100) * 1)
    NaiveBayesCombiner([("a", Spy())]).fit(rows[:, None], y[rows])
    assert len(fits) == 1 + 5


def near_copies():
    """Noise that only a leak can predict."""
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(100), 5))
    X = random.normal(size=(100, 3))[groups] + random.normal(0, 1e-3, (500, 3))
    return X, random.integers(2, size=100)[groups], groups


def scaled(combiner):
    return Pipeline([("scale", StandardScaler()), ("step", combiner)])


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(3), [*KFold(3).split(MANY[:200])]])
def test_wrappers_and_comparisons_follow_the_combiners_cv(cv):
    X, y = noisy_data()
    model = scaled(NaiveBayesCombiner(pool(), cv=cv))
    found, stated, other = (
        (
            LeastCostClassifierCV(model, reject_cost=0.3, cv=own)
            .fit(X, y)
            .expected_cost_,
            compare_rules(model, X, y, rules=[rules.Auto()], cv=own).to_dict(),
        )
        for own in (None, cv, "auto")
    )
    assert found == stated != other


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")
@pytest.mark.parametrize("routing", [False, True])
def test_a_group_splitter_on_the_combiner_needs_its_groups_everywhere(routing):
    X, y, groups = near_copies()
    model = WeightedVoteCombiner([NEAREST], cv=GroupKFold(3))
    wrapper = LeastCostClassifierCV(model)
    with config_context(enable_metadata_routing=routing):
        with pytest.raises(ValueError, match="groups"):
            compare_rules(model, X, y)
        with pytest.raises(ValueError, match="groups"):
            wrapper.fit(X, y)
        assert wrapper.fit(X, y, groups=groups).expected_cost_ > 0.3


SPELLINGS = [
    (clone, "estimator__{}"),
    (scaled, "step__{}"),
    (scaled, "estimator__{}"),
    (scaled, "estimator__step__{}"),
]


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")
@pytest.mark.parametrize(("around", "path"), SPELLINGS)
@pytest.mark.parametrize("name", ["groups", "sample_weight"])
def test_every_spelling_is_used_or_refused(around, path, name):
    X, y, groups = near_copies()
    values = groups if name == "groups" else 1 + 3 * y
    model = around(WeightedVoteCombiner([TREE, LINEAR]))
    params = {path.format(name): values}
    bare, spelled, without = (
        LeastCostClassifierCV(model).fit(X, y, **own).expected_cost_
        for own in ({name: values}, params, {})
    )
    assert spelled == bare != without
    for wrapper in (
        CertifiedAlphaClassifier(model),
        CascadeClassifier(model),
        CascadeClassifier(LeastCostClassifierCV(model)),
    ):
        with pytest.raises(ValueError, match=f"{name} cannot be used"):
            wrapper.fit(X, y, **params)


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")
def test_groups_under_an_alias_are_used_or_refused():
    X, y, groups = near_copies()
    with config_context(enable_metadata_routing=True):
        model = scaled(WeightedVoteCombiner([NEAREST]).set_fit_request(groups="who"))
        assert LeastCostClassifierCV(model).fit(X, y, who=groups).expected_cost_ > 0.3
        with pytest.raises(ValueError, match="who cannot be used"):
            CertifiedAlphaClassifier(model).fit(X, y, who=groups)


def test_groups_for_one_member_are_kept_whole_for_all():
    X, y, groups = near_copies()
    model = WeightedVoteCombiner([("inner", WeightedVoteCombiner([LINEAR])), NEAREST])
    assert model.fit(X, y, inner__groups=groups).accuracies_[1] < 0.65
    with pytest.raises(ValueError, match="'groups', 'inner__groups' differ"):
        model.fit(X, y, groups=groups % 7, inner__groups=groups)


def test_folds_that_hide_the_classes_are_refused():
    X, y = load_iris(return_X_y=True)
    model = NaiveBayesCombiner([TREE], cv=KFold(3))
    for fit in model.fit, LeastCostClassifierCV(model).fit:
        with pytest.raises(ValueError, match=r"100% of the validation rows.*'auto'"):
            fit(X, y)
    with pytest.raises(ValueError, match="training rows lack"):
        compare_rules(model, X, y)
    assert model.set_params(cv="auto").fit(X, y).score(X, y) > 0.95
    model.set_params(cv=LeaveOneOut()).fit(X[::5][:21], y[::5][:21])
    late = np.r_[np.arange(100).reshape(2, -1).T.ravel(), 100:125]
    model.set_params(cv=TimeSeriesSplit(4)).fit(X[late], y[late])


@pytest.mark.filterwarnings("ignore::skcombine.exceptions.QualityWarning")
@pytest.mark.parametrize("wrapper", [CertifiedAlphaClassifier, CascadeClassifier])
@pytest.mark.parametrize(
    "cv", [[(range(50), range(50, 100))], PredefinedSplit(MANY[:100] % 2)]
)
def test_listed_splits_are_refused_where_rows_are_held_out(wrapper, cv):
    X, y = noisy_data(400)
    model = scaled(NaiveBayesCombiner(pool(), cv=cv))
    with pytest.raises(ValueError, match=r"lists positions.*FrozenEstimator"):
        wrapper(model).fit(X[:200], y[:200])
    wrapper(FrozenEstimator(model.fit(X[:200], y[:200]))).fit(X[200:], y[200:])
    wrapper(SoftVoteCombiner(pool(), cv=cv)).fit(X, y)  # it makes no folds


@pytest.mark.parametrize("rule", [rules.SoftVote(), rules.Auto(), rules.NaiveBayes()])
def test_fit_transform_equals_cross_val_predict(rule):
    X, y = noisy_data()
    method = "predict" if rule.level == "label" else "predict_proba"
    trained = GaussianNB().fit(X[:30], y[:30])
    model = Combiner([TREE, ("old", FrozenEstimator(trained)), LINEAR], rule, cv=4)
    tree, linear = (
        cross_val_predict(member, X, y, cv=4, method=method)
        for _, member in (TREE, LINEAR)
    )
    expected = np.column_stack([tree, getattr(trained, method)(X), linear])
    assert_allclose(model.fit_transform(X, y), expected)
    assert_allclose(model.predict_proba(X), clone(model).fit(X, y).predict_proba(X))
    seen = model.set_params(cv="train").fit_transform(X, y)
    assert_array_equal(seen, model.transform(X))


class OwnFit(VotingCombiner):
    def fit(self, X, y, **params):
        self.ran_ = bool(super().fit(X, y, **params))
        return self


@pytest.mark.parametrize(
    "model",
    [
        OwnFit([NEAREST]),
        *(
            NaiveBayesCombiner([NEAREST], cv=cv, random_state=0)
            for cv in ("auto", 0.3, GroupKFold(3))
        ),
    ],
)
def test_fit_transform_holds_out_every_row_with_its_group(model):
    X, y, groups = near_copies()
    is_right = model.fit_transform(X, y, groups=groups)[:, 0] == y
    assert is_right.mean() == pytest.approx(0.5, abs=0.1)
    assert hasattr(model, "ran_") == isinstance(model, OwnFit)


@pytest.mark.parametrize("cv", [TimeSeriesSplit(2), ShuffleSplit(2, random_state=0)])
def test_fit_transform_takes_the_default_folds_where_cv_leaves_rows_out(cv):
    X, y = noisy_data()
    expected = VotingCombiner(pool()).fit_transform(X, y)
    assert_array_equal(NaiveBayesCombiner(pool(), cv=cv).fit_transform(X, y), expected)


def test_fit_transform_finishes_the_folds_that_fit_stops_short_of(fits):
    model = NaiveBayesCombiner([("a", Spy())])
    model.fit_transform(MANY[:, None], MANY % 2)
    assert model.confusion_matrices_.sum() == len(MANY)
    assert_array_equal(np.sort(np.concatenate(held_out(fits, len(MANY)))), MANY)


def test_a_later_step_does_not_learn_to_trust_a_member_that_memorises():
    X, y = make_classification(3000, flip_y=0.2, random_state=0)
    stack = make_pipeline(SoftVoteCombiner([TREE, LINEAR]), LogisticRegression())
    ours, best = (
        clone(model).fit(X[:600], y[:600]).score(X[600:], y[600:])
        for model in (stack, LINEAR[1])
    )
    assert ours > best - 0.01


@pytest.mark.parametrize("own", [None, "a__sample_weight", "a__spy__sample_weight"])
def test_weights_reach_the_last_step_of_a_pipeline(own, fits):
    rows = MANY[:30]
    members = [("a", make_pipeline("passthrough", Spy()))]
    params = {own: 2 * rows} if own else {}
    model = NaiveBayesCombiner(members)
    model.fit(rows[:, None], rows % 2, sample_weight=rows, **params)
    assert model.confusion_matrices_.sum() == rows.sum()
    for fit in fits:
        assert_array_equal(fit["sample_weight"], fit["X"].ravel() * (2 if own else 1))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrapper", [clone, LeastCostClassifierCV])
def test_weighting_only_some_members(routing, wrapper):
    X, y = noisy_data()
    on, off = GaussianNB(), GaussianNB()
    with config_context(enable_metadata_routing=routing):
        params = {"off__sample_weight": None}
        if routing:
            params = {}
            on.set_fit_request(sample_weight=True)
            off.set_fit_request(sample_weight=False)
        model = wrapper(NaiveBayesCombiner([("on", on), ("off", off)]))
        model.fit(X, y, sample_weight=y + 1, **params)
    on, off = getattr(model, "estimator_", model).estimators_
    assert_array_equal(on.class_count_, np.bincount(y, y + 1))
    assert_array_equal(off.class_count_, np.bincount(y))


@pytest.mark.parametrize("method", ["set_fit_request", "set_partial_fit_request"])
def test_partial_fit_follows_a_request_of_false(method):
    X, y = noisy_data()
    with config_context(enable_metadata_routing=True):
        declining = getattr(GaussianNB(), method)(sample_weight=False)
        model = NaiveBayesCombiner([("on", GaussianNB()), ("off", declining)])
        model.partial_fit(X, y, classes=range(3), sample_weight=y + 1)
        getattr(model, method)(sample_weight=False)
        model.partial_fit(X, y, sample_weight=y + 1)
    on, off = model.estimators_
    assert_array_equal(on.class_count_, 2 * np.bincount(y, y + 1))
    assert_array_equal(off.class_count_, 2 * np.bincount(y))
    assert model.confusion_matrices_[0].sum() == len(y)


@pytest.mark.parametrize("wrapper", [clone, LeastCostClassifierCV])
def test_a_search_with_routed_weights_scores_by_them(wrapper):
    X, y = noisy_data()
    weight = y + 1
    with config_context(enable_metadata_routing=True):
        member = GaussianNB().set_fit_request(sample_weight=True)
        model = wrapper(VotingCombiner([("a", member)]))
        search = GridSearchCV(model, {}, cv=[(MANY[:100], MANY[100:200])])
        search.fit(X, y, sample_weight=weight)
        model.fit(X[:100], y[:100], sample_weight=weight[:100])
    expected = np.average(model.predict(X[100:]) == y[100:], weights=weight[100:])
    assert search.best_score_ == pytest.approx(expected)


def test_routed_parameters_reach_the_members_of_a_step(fits):
    rows = MANY[:30]
    with config_context(enable_metadata_routing=True):
        vote = VotingCombiner([("a", Spy().set_fit_request(hint=True))])
        make_pipeline(vote, TREE[1]).fit(rows[:, None], rows % 2, hint=rows)
    assert len(fits) == 6
    for fit in fits:
        assert_array_equal(fit["hint"], fit["X"].ravel())


def groups_of_one_class(n_groups, size, seed):
    groups = np.repeat(np.arange(n_groups), size)
    y = groups % 2
    X = np.random.default_rng(seed).normal(size=(len(y), 3))
    X[:, 0] += 0.8 * y
    return X, y, groups


SMOOTH = [("linear", LogisticRegression()), ("bayes", GaussianNB())]


@pytest.mark.parametrize("n_groups", [4, 6])
@pytest.mark.parametrize(
    ("model", "prefix"),
    [
        (Combiner(SMOOTH), ""),
        (WeightedVoteCombiner(SMOOTH), ""),
        (NaiveBayesCombiner(SMOOTH), ""),
        (LeastCostClassifierCV(Combiner(SMOOTH)), ""),
        (Pipeline([("a", SoftVoteCombiner(SMOOTH)), ("b", GaussianNB())]), "a__"),
    ],
)
def test_a_few_groups_of_one_class_each_do_not_turn_the_answers(
    model, prefix, n_groups
):
    X, y, groups = groups_of_one_class(n_groups, 100, seed=0)
    model = clone(model).fit(X, y, **{f"{prefix}groups": groups})
    assert model.score(*groups_of_one_class(2, 2000, seed=1)[:2]) > 0.62  # of 0.655


def test_nor_do_plain_folds_on_rows_that_are_sorted_by_class():
    X, y, _ = groups_of_one_class(2, 200, seed=0)
    model = NaiveBayesCombiner(SMOOTH, cv=KFold(5)).fit(X, y)
    assert model.score(*groups_of_one_class(2, 2000, seed=1)[:2]) > 0.62


@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_a_combiner_that_is_an_earlier_step(is_routed):
    X, y = make_classification(
        800, 8, n_clusters_per_class=1, flip_y=0.3, random_state=0
    )
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(200), 4))
    copies = X[groups] + 0.01 * random.normal(size=(800, 8))
    first = SoftVoteCombiner([SMOOTH[0], ("knn", KNeighborsClassifier(1))])
    steps = make_pipeline(first, Combiner(SMOOTH))
    honest = LogisticRegression().fit(copies, y[groups]).score(X[200:], y[200:])
    with config_context(enable_metadata_routing=is_routed):
        model = LeastCostClassifierCV(steps).fit(copies, y[groups], groups=groups)
        table = compare_rules(
            steps, copies, y[groups], groups=groups, rules=[rules.Auto()]
        )
    assert model.score(X[200:], y[200:]) > honest - 0.03
    assert min(table.to_dict()["score"]) > honest - 0.06


def test_compare_rules_tries_the_combiners_own_rule_too():
    votes, y = simulate_votes([0.9, 0.6, 0.6], 300, random_state=0)
    table = compare_rules(VotingCombiner("precomputed", weights=[3, 1, 1]), votes, y)
    columns = table.to_dict()
    score = columns["score"][columns["rule"].index("Vote(weights=[3, 1, 1])")]
    assert score == pytest.approx(np.mean(votes[:, 0] == y))


def test_thinning_spares_a_small_class():
    groups = np.repeat(np.arange(10), 100)
    y = 1 * (np.random.default_rng(0).random(1000) < np.where(groups, 0.05, 0.8))
    y[::100] = 2
    Spy.fits.clear()
    Combiner([("spy", Spy())]).fit(y[:, None], y, groups=groups)
    counts = np.array([np.bincount(fit["X"].ravel()) for fit in Spy.fits])
    assert counts.sum(axis=1).min() < 600  # one fold was thinned
    assert counts[:, 2].min() >= 7
