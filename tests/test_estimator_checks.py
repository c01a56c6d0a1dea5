"""scikit-learn's own checks, for every public estimator."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks, estimator_html_repr, get_tags

from skcombine import (
    CascadeClassifier,
    CertifiedAlphaClassifier,
    Combiner,
    LabelEncodedClassifier,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
)
from tests.pools import (
    PUBLIC_CLASSIFIERS,
    PUBLIC_RULES,
    each_combiner,
    noisy_data,
    pool,
)

pytestmark = pytest.mark.filterwarnings("ignore")

WANTS_A_CLASS = dict.fromkeys(
    [
        "check_classifiers_train",
        "check_classifiers_one_label",
        "check_classifiers_one_label_sample_weights",
    ],
    "wants a class on every row",
)
MIXED = [
    ("logistic", LogisticRegression()),
    ("forest", RandomForestClassifier(3)),
    ("bayes", GaussianNB()),
]
NESTED = [
    ("knn", KNeighborsClassifier()),
    ("svc", make_pipeline(StandardScaler(), SVC())),
    ("tree", DecisionTreeClassifier()),
]


def build(kind, members):
    if "estimators" in inspect.signature(kind).parameters:
        return kind(members)
    if kind is LabelEncodedClassifier:
        return kind(members[0][1])
    goal = {"reject_cost": 0.3} if kind is TunedAlphaClassifierCV else {}
    return kind(VotingCombiner(members), **goal)


def check(estimator, excused=None):
    may_abstain = getattr(estimator, "alpha", None) or isinstance(
        estimator, TunedAlphaClassifierCV | CertifiedAlphaClassifier
    )
    results = estimator_checks.check_estimator(
        estimator,
        expected_failed_checks=WANTS_A_CLASS if may_abstain else excused,
        on_fail=None,
    )
    failed = {
        r["check_name"]: r["exception"] for r in results if r["status"] == "failed"
    }
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    "kind", [VotingCombiner, WeightedVoteCombiner, NaiveBayesCombiner]
)
@pytest.mark.parametrize(
    "other", [LogisticRegression(), KNeighborsClassifier()], ids=repr
)
def test_check_estimator_with_a_bare_svc(kind, other):
    check(kind([("svc", SVC()), ("other", other), ("bayes", GaussianNB())]))


@pytest.mark.parametrize("kind", PUBLIC_CLASSIFIERS)
@pytest.mark.parametrize("members", [MIXED, NESTED], ids=["mixed", "nested"])
def test_check_estimator(kind, members):
    if kind is SoftVoteCombiner:  # SVC has no probabilities
        members = [(name, m) for name, m in members if hasattr(m, "predict_proba")]
    check(build(kind, members))


@pytest.mark.parametrize(
    "estimator",
    [
        VotingCombiner(MIXED, alpha=0.7, early_exit=True),
        WeightedVoteCombiner(MIXED, calibration="discount", cv=0.3),
        SoftVoteCombiner(MIXED, rule="learned", cv=2),
    ],
    ids=["alpha", "discount", "learned"],
)
def test_check_estimator_away_from_the_defaults(estimator):
    check(estimator)


@pytest.mark.parametrize("rule", PUBLIC_RULES)
def test_check_estimator_with_each_rule(rule):
    is_ordinal = rule.__name__ == "MedianVote"
    excused = {"check_classifiers_classes": "text needs an order"} if is_ordinal else {}
    check(Combiner(pool()[1:], rule(), cv=2), excused)


@pytest.mark.parametrize("kind", PUBLIC_CLASSIFIERS)
def test_data_frame_check(kind):
    estimator_checks.check_dataframe_column_names_consistency(
        kind.__name__, build(kind, pool())
    )


@each_combiner
@pytest.mark.parametrize(
    "name",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
    ],
)
def test_output_checks(combiner, name):
    getattr(estimator_checks, name)(combiner.__name__, combiner(pool()[1:]))


@pytest.mark.parametrize(
    "kind",
    [
        kind
        for kind in PUBLIC_CLASSIFIERS
        if kind not in (CascadeClassifier, CertifiedAlphaClassifier)
    ],
)
@pytest.mark.parametrize(
    "name",
    [
        "check_sample_weights_pandas_series",
        "check_sample_weights_not_an_array",
        "check_sample_weights_list",
        "check_sample_weights_shape",
        "check_sample_weights_not_overwritten",
        "check_sample_weight_equivalence_on_dense_data",
    ],
)
def test_sample_weight_checks(kind, name):
    # The equivalence check gives explicit splits to whatever has a cv argument.
    members = [("logistic", LogisticRegression(tol=1e-10)), *pool()[1:]]
    if kind is SoftVoteCombiner or "Borda" in kind.__name__:
        members[1] = ("bayes", GaussianNB(var_smoothing=0))
    getattr(estimator_checks, name)(kind.__name__, build(kind, members))


@each_combiner
def test_tags_come_from_the_members(combiner):
    def tags(*members):
        named = [(f"m{index}", member) for index, member in enumerate(members)]
        found = get_tags(combiner(named)).input_tags
        return found.sparse, found.allow_nan, found.positive_only, found.pairwise

    tree, boosting = DecisionTreeClassifier(), HistGradientBoostingClassifier()
    is_sparse = get_tags(tree).input_tags.sparse  # scikit-learn 1.6.0 leaves it unset
    assert tags(tree, "drop") == (is_sparse, True, False, False)
    assert tags(tree, boosting) == (False, True, False, False)
    assert tags(tree, MultinomialNB()) == (is_sparse, False, True, False)
    assert tags(tree, len) == (False, False, False, False)
    assert tags(SVC(kernel="precomputed"))[3]
    assert get_tags(combiner("precomputed")).input_tags.allow_nan


@each_combiner
def test_nested_parameters_leave_the_users_list_alone(combiner):
    members = pool()
    model = combiner(members).set_params(bayes="drop", tree__max_depth=1)
    assert isinstance(members[1][1], GaussianNB)
    assert model.get_params()["tree__max_depth"] == 1
    model.fit(*noisy_data())
    assert model.member_names_ == ["logistic", "tree"]
    assert model.named_estimators_.bayes == "drop"
    assert model.named_estimators_.tree is model.estimators_[1]
    assert model.named_estimators_.tree.get_depth() == 1
    assert not hasattr(members[2][1], "tree_")
    assert not hasattr(clone(model), "classes_")


@each_combiner
def test_diagram_shows_each_member_as_text(combiner):
    model = combiner([("<b>x</b>", GaussianNB()), ("<i>y</i>", "drop")])
    for shown in model, clone(model).fit(*noisy_data()):
        page = estimator_html_repr(shown)
        assert "GaussianNB" in page
        assert "&lt;b&gt;x" in page
        assert not re.search("<b>x|<i>y", page)
    assert "precomputed" in estimator_html_repr(combiner("precomputed"))


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_transform_feeds_a_precomputed_combiner(container):
    X, y = noisy_data()
    y = np.array(["a", "b", "c"])[y]
    unsure = VotingCombiner(pool(), alpha="unanimity")
    live = VotingCombiner([*pool(), ("unsure", unsure)]).set_output(transform=container)
    votes = live.fit(pd.DataFrame(X).add_prefix("f"), y).transform(
        frame := pd.DataFrame(X).add_prefix("f")
    )
    stored = VotingCombiner("precomputed").fit(votes, y)
    assert stored.member_names_ == ["logistic", "bayes", "tree", "unsure"]
    assert stored.named_estimators_ == {}
    np.testing.assert_array_equal(
        stored.predict_support(votes), live.predict_support(frame)
    )
