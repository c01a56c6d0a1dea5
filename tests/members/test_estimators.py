"""Any member gives the right answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from skcombine import TunedAlphaClassifierCV, VotingCombiner, WeightedVoteCombiner
from tests.pools import (
    STEPS,
    Column,
    Locked,
    Spy,
    columns,
    each_combiner,
    each_label_combiner,
    each_learned,
    noisy_data,
    pool,
)

Y = STEPS.ravel()
WORDS = np.array(["a", "b", "c"])[Y]


def frozen_tree(y, X=STEPS):
    return FrozenEstimator(DecisionTreeClassifier().fit(X, y))


@each_combiner
@pytest.mark.parametrize(
    "labels",
    [[1, 2, 3], ["a", "b", "c"], [-1, 0, 1], [0.0, 1.0, 2.0], [True, False, True]],
)
def test_frozen_members_keep_their_labels(combiner, labels):
    y = np.array(labels)[Y]
    model = combiner([(name, frozen_tree(y)) for name in "abc"])
    for copy in model, clone(model):
        assert_array_equal(copy.fit(STEPS, y).predict(STEPS), y, strict=True)
        assert copy.estimators_[0] is model.estimators[0][1]


@each_combiner
def test_members_answer_in_the_real_labels(combiner):
    model = combiner([("tree", DecisionTreeClassifier())]).fit(STEPS, WORDS)
    assert_array_equal(model.named_estimators_["tree"].predict(STEPS), WORDS)


@each_label_combiner
def test_class_weight_means_what_it_says(combiner):
    member = LogisticRegression(class_weight={1: 1, 2: 100, 3: 1})
    votes = combiner([("logistic", member)]).fit_transform(np.ones((30, 1)), Y + 1)
    assert_array_equal(votes, np.full((30, 1), 2))


class Plain:
    """Has fit and predict, and knows nothing of scikit-learn."""

    def __init__(self, form=np.asarray):
        self.form, self.random_state = form, None

    def fit(self, X, y):
        self.labels = dict(zip(X[:, 0], y, strict=True))

    def predict(self, X):
        return self.form(np.array([self.labels[value] for value in X[:, 0]]))


@each_label_combiner
@pytest.mark.parametrize(
    "form",
    [
        lambda labels: labels[:, None],
        lambda labels: labels.astype(np.float32),
        lambda labels: labels.astype(str),
        lambda labels: labels[:, None].tolist(),
        lambda labels: pd.Series(labels, index=np.arange(len(labels))[::-1]),
        lambda labels: pd.DataFrame({"label": labels}),
        pd.Categorical,
        pl.Series,
        list,
        tuple,
    ],
)
def test_any_form_of_output(combiner, form):
    member = Plain(form)
    model = combiner([("plain", member)], random_state=0).fit(STEPS, Y + 1)
    assert_array_equal(model.predict(STEPS), Y + 1, strict=True)
    assert not hasattr(member, "labels")
    assert model.estimators_[0].random_state is not None


@each_label_combiner
@pytest.mark.parametrize("output", [[0], 0, np.zeros((30, 2)), np.zeros((1, 30)), None])
def test_an_output_of_the_wrong_length(combiner, output):
    with pytest.raises(ValueError, match=r"'short' gave an output of shape .* 30 rows"):
        combiner([("short", lambda X: output)]).fit(STEPS, Y).predict(STEPS)


@each_label_combiner
def test_objects_and_functions_are_shared_and_never_fitted(combiner, tmp_path):
    locked = Locked()
    members = [("locked", locked), ("function", lambda X: X[:, 0]), pool()[2]]
    model = clone(combiner(members, n_jobs=2, memory=tmp_path)).fit(STEPS, Y)
    assert model.named_estimators_.locked is locked
    assert_array_equal(model.predict(STEPS), Y)
    assert_array_equal(cross_val_score(model, STEPS, Y, cv=2), [1, 1])
    outer = combiner([("inner", model), pool()[2]], n_jobs=2, memory=tmp_path)
    assert outer.fit(STEPS, Y).estimators_[0].estimators_[0] is locked


def test_the_plain_vote_does_not_ask_trained_members_in_fit():
    member = Column(0)
    VotingCombiner([("judge", member)]).fit(STEPS, Y)
    assert not member.rows_asked


def test_without_y_the_classes_come_from_members_or_the_argument():
    members = [
        ("ab", frozen_tree(WORDS[:20], STEPS[:20])),
        ("bc", frozen_tree(WORDS[10:], STEPS[10:])),
    ]
    assert VotingCombiner(members[:1]).fit(STEPS).classes_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="list every one in classes="):
        VotingCombiner(members).fit(STEPS)
    listed = VotingCombiner(members, classes=[*"abcd"]).fit(STEPS)
    assert listed.classes_.tolist() == [*"abcd"]
    declared = VotingCombiner(columns(1), classes={2, 0, 1, 7}).fit(STEPS)
    assert declared.classes_.tolist() == [0, 1, 2, 7]
    assert_allclose(declared.predict_proba([[None]]), [[0.25] * 4])
    for estimators in columns(1), "precomputed":
        with pytest.raises(ValueError, match=r"classes are not known.*classes="):
            VotingCombiner(estimators).fit(STEPS)


@each_combiner
def test_a_trained_member_may_know_more_classes_than_y_but_not_others(combiner):
    model = combiner([("tree", frozen_tree(Y))])
    assert model.fit(STEPS[:20], Y[:20]).classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"'tree' was trained on 0, .* classes="):
        model.fit(STEPS, Y + 1)


@each_label_combiner
@pytest.mark.parametrize(
    "nest", [lambda m: m, make_pipeline, FrozenEstimator, lambda m: m.predict]
)
@pytest.mark.parametrize("labels", [[0, 1, 2], [True, False, True], ["a", "b", "c"]])
def test_a_nested_combiners_abstention_is_a_missing_vote(combiner, nest, labels):
    y = np.array(labels)[Y]
    inner = VotingCombiner(pool()[2:], alpha={labels[1]: np.inf}).fit(STEPS, y)
    votes = combiner([("inner", nest(inner))]).fit(STEPS, y).transform(STEPS)[:, 0]
    assert_array_equal(pd.isna(votes), Y == 1)
    assert_array_equal(votes[Y != 1], y[Y != 1])


def test_a_nested_reject_label_is_missing_even_if_it_is_an_outer_class():
    inner = VotingCombiner(columns(1), classes=[0, 1, 2], alpha=np.inf).fit(STEPS)
    outer = VotingCombiner([("inner", FrozenEstimator(inner))], classes=[-1, 0, 1, 2])
    assert not outer.fit(STEPS).predict_support(STEPS).any()


@each_combiner
@pytest.mark.parametrize(
    ("member", "X"),
    [
        (MultinomialNB(), sparse.coo_matrix(np.eye(3)[Y])),
        (MultinomialNB(), sparse.csc_array(np.eye(3)[Y])),
        (make_pipeline(CountVectorizer(), MultinomialNB()), [w * 3 for w in WORDS]),
        (make_pipeline(CountVectorizer(), MultinomialNB()), pd.Series(WORDS) * 3),
        (
            make_pipeline(CountVectorizer(analyzer=list), MultinomialNB()),
            [[word] * (1 + row % 4) for row, word in enumerate(WORDS)],
        ),
        (
            HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=1),
            np.where(STEPS == 1, np.nan, STEPS),
        ),
        (DecisionTreeClassifier(), pl.DataFrame({"step": Y})),
        (
            LGBMClassifier(n_estimators=3, min_child_samples=1, verbose=-1, n_jobs=1),
            pd.DataFrame({"word": pd.Categorical(WORDS), "step": Y}),
        ),
    ],
    ids=["coo", "csc", "text", "series", "tokens", "nan", "polars", "lightgbm"],
)
def test_x_reaches_the_members_untouched(combiner, member, X):
    model = combiner([("a", member), ("b", member), ("c", member)]).fit(X, WORDS)
    assert_array_equal(model.predict(X), WORDS)
    if hasattr(model, "early_exit"):
        assert_array_equal(model.set_params(early_exit=True).predict(X), WORDS)
    if isinstance(X, list):
        assert_array_equal(model.predict(X[1:]), WORDS[1:])


@each_learned
def test_a_kernel_is_cut_on_both_axes(combiner):
    X, y = noisy_data(90)
    on_kernel = combiner([("svc", SVC(kernel="precomputed"))])
    on_rows = combiner([("svc", SVC(kernel="linear"))])
    assert_allclose(
        on_kernel.fit(X @ X.T, y).predict_support(X[:9] @ X.T),
        on_rows.fit(X, y).predict_support(X[:9]),
    )
    assert_allclose(
        cross_val_score(on_kernel, X @ X.T, y, cv=2),
        cross_val_score(on_rows, X, y, cv=2),
    )


def test_a_kernel_must_be_square():
    on_kernel = VotingCombiner([("svc", SVC(kernel="precomputed"))])
    with pytest.raises(ValueError, match=r"square .*30.* ?1"):
        TunedAlphaClassifierCV(on_kernel, reject_cost=0.1).fit(STEPS, Y)


class Fragile(Spy):
    def fit(self, X, y):
        if len(X) < 30:
            raise KeyError("too few")
        return super().fit(X, y)

    def predict(self, X):
        raise OSError("no connection")


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_an_exception_propagates_with_a_note(n_jobs):
    with pytest.raises(
        KeyError, match=r"member 'fragile' while fitting on fold \d of 5"
    ):
        WeightedVoteCombiner([("fragile", Fragile())], n_jobs=n_jobs).fit(STEPS, Y)
    vote = VotingCombiner([("fragile", Fragile())], n_jobs=n_jobs).fit(STEPS, Y)
    with pytest.raises(OSError, match="no connection") as caught:
        vote.predict(STEPS)
    assert caught.value.__notes__ == ["Raised by member 'fragile' while predicting."]


@each_combiner
def test_random_state_seeds_each_unseeded_step_by_name(combiner):
    members = [
        ("a", ExtraTreeClassifier()),
        ("b", ExtraTreeClassifier()),
        ("own", ExtraTreeClassifier(random_state=7)),
        ("deep", make_pipeline(StandardScaler(), BaggingClassifier(n_estimators=2))),
        ("search", GridSearchCV(ExtraTreeClassifier(), {"max_depth": [2]}, cv=2)),
    ]

    def seeds(members, random_state):
        fitted = combiner(members, random_state=random_state).fit(STEPS, Y)
        a, b, own, deep, search = map(
            fitted.named_estimators_.get, ["a", "b", "own", "deep", "search"]
        )
        return [m.random_state for m in (a, b, own, deep[-1], search.best_estimator_)]

    first = seeds(members, 0)
    assert first[2] == 7
    assert len(set(first) - {None}) == 5
    assert seeds(members[::-1], np.random.RandomState(0)) == first
    assert set(seeds(members, 1)) & set(first) == {7}
    assert seeds(members, None) == [None, None, 7, None, None]


class Judge(BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def predict(self, X):
        return X[:, 0]


@each_label_combiner
@pytest.mark.parametrize("member", [Judge(), Locked(), lambda X: X[:, 0]])
def test_freezing_what_is_already_trained_changes_nothing(combiner, member):
    model = combiner([("a", FrozenEstimator(member))])
    assert_array_equal(model.fit(STEPS, Y).predict(STEPS), Y)


def test_a_nested_trained_member_is_not_seeded():
    judge = Judge()
    inner = VotingCombiner([("judge", judge)])
    outer = VotingCombiner([("inner", inner)], random_state=0).fit(STEPS, Y)
    assert outer.estimators_[0].random_state is not None
    assert judge.random_state is None


@each_label_combiner
def test_a_trained_members_extra_class_can_count_as_missing(combiner):
    model = combiner([("tree", frozen_tree(Y))], handle_unknown="missing")
    assert model.fit(STEPS[:20], Y[:20]).classes_.tolist() == [0, 1]
    assert_array_equal(model.transform([[1], [2]]), [[1], [np.nan]])
