import numpy as np
import pytest
from imblearn.pipeline import Pipeline as SamplingPipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, VotingClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    HalvingGridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from xgboost import XGBClassifier

from skcombine import LabelEncodedClassifier, SoftVoteCombiner, VotingCombiner
from tests.pools import STEPS, Spy, each_combiner, each_learned

Y = STEPS.ravel()
WORDS = np.array(["a", "b", "c"])[Y]


def booster():
    return XGBClassifier(n_estimators=3, n_jobs=1)


@each_combiner
@pytest.mark.parametrize(
    "member",
    [
        booster(),
        make_pipeline(StandardScaler(), booster()),
        GridSearchCV(Pipeline([("last", Spy())]), {"last": [booster()]}, cv=2),
    ],
    ids=["bare", "pipeline", "grid"],
)
def test_xgboost_at_any_depth_takes_strings(combiner, member):
    model = combiner([("xgb", member)]).fit(STEPS, WORDS)
    assert_array_equal(model.predict(STEPS), WORDS)
    assert_array_equal(model.named_estimators_.xgb.predict(STEPS), WORDS)


def test_xgboost_is_wrapped_only_when_needed():
    vote = VotingCombiner([("xgb", booster())])
    assert type(vote.fit(STEPS, Y).estimators_[0]) is XGBClassifier
    wrapped = vote.fit(STEPS, Y + 1).estimators_[0]
    assert type(wrapped) is LabelEncodedClassifier
    assert_array_equal(wrapped.feature_importances_, [1])
    assert wrapped.get_booster().num_boosted_rounds() == 3
    outer = VotingCombiner([("inner", vote)]).fit(STEPS, WORDS)
    assert type(outer.estimators_[0]) is VotingCombiner


@each_learned
@pytest.mark.parametrize(
    "cv", [3, [(np.arange(1, 21), np.arange(5))]], ids=["3", "lacking"]
)
def test_xgboost_with_a_middle_class_of_one_row(combiner, cv, recwarn):
    y = np.repeat([1, 0, 2], [1, 10, 10])
    model = combiner([("xgb", booster())], cv=cv, calibration=None).fit(y[:, None], y)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.predict([[0]]).tolist() == [0]
    assert_array_equal(model.transform([[0], [2]]), [[0], [2]])


ROWS, CODES = make_classification(200, 6, weights=[0.3], flip_y=0.3, random_state=0)
DEPTHS = {"max_depth": [1, 2, 6]}


def f1_of(label):
    return make_scorer(f1_score, pos_label=label)


def undersampled(label):
    cut = RandomUnderSampler(sampling_strategy={label: 20}, random_state=0)
    return SamplingPipeline([("cut", cut), ("xgb", booster())])


#: Each builds a member around XGBoost, given the label of the first class.
AROUND = {
    "fixed": lambda c: FixedThresholdClassifier(booster(), threshold=0.3, pos_label=c),
    "tuned": lambda c: TunedThresholdClassifierCV(booster(), scoring=f1_of(c), cv=2),
    "sampler": undersampled,
    "search": lambda c: GridSearchCV(booster(), DEPTHS, scoring=f1_of(c), cv=2),
    "steps": lambda c: GridSearchCV(
        make_pipeline(booster()), {"xgbclassifier__max_depth": [1, 6]}, cv=2
    ),
    "halving": lambda c: HalvingGridSearchCV(
        booster(), DEPTHS, resource="n_estimators", max_resources=3, cv=2
    ),
    "calibrated": lambda c: CalibratedClassifierCV(booster(), cv=2),
    "selector": lambda c: make_pipeline(SelectFromModel(booster()), booster()),
    "rfe": lambda c: RFE(booster()),
    "bagging": lambda c: BaggingClassifier(booster(), 2, random_state=0),
    "boosting": lambda c: AdaBoostClassifier(booster(), n_estimators=2, random_state=0),
    "one against the rest": lambda c: OneVsRestClassifier(booster()),
}


@pytest.mark.parametrize("labels", [[1, 2], ["a", "b"]], ids=str)
@pytest.mark.parametrize("name", AROUND)
def test_what_is_around_xgboost_keeps_the_real_labels(name, labels):
    labels = np.array(labels)
    member = AROUND[name](labels[0])
    before = repr(member)
    alone = AROUND[name](0).fit(ROWS, CODES)
    fitted = VotingCombiner([("m", member)]).fit(ROWS, labels[CODES]).estimators_[0]
    assert_array_equal(fitted.predict(ROWS), labels[alone.predict(ROWS)])
    assert_allclose(fitted.predict_proba(ROWS), alone.predict_proba(ROWS))
    assert type(fitted) is type(member)
    assert repr(member) == before


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_xgboost_in_a_calibrator(routing):
    weight = 1.0 + 5 * (ROWS[:, 0] > 0)
    with config_context(enable_metadata_routing=routing):
        inner = booster().set_fit_request(sample_weight=True) if routing else booster()
        # In scikit-learn 1.6, the sigmoid cannot weigh scores in single precision.
        member = CalibratedClassifierCV(inner, method="isotonic", cv=2)
        if routing:
            member.set_fit_request(sample_weight=True)
        alone = clone(member).fit(ROWS, CODES, sample_weight=weight)
        soft = SoftVoteCombiner([("m", member)])
        soft.fit(ROWS, CODES + 1, sample_weight=weight)
    assert_allclose(soft.predict_proba(ROWS), alone.predict_proba(ROWS), atol=1e-6)


def test_self_training_around_xgboost_knows_its_unlabelled_rows():
    partly = np.where(np.arange(200) % 2, CODES, -1)
    member = SelfTrainingClassifier(booster())
    vote = VotingCombiner([("m", member)]).fit(ROWS, partly)
    assert_array_equal(vote.predict(ROWS), member.fit(ROWS, partly).predict(ROWS))


def test_class_weight_beside_xgboost_keeps_its_meaning():
    logistic = LogisticRegression(class_weight={1: 1, 2: 100, 3: 1})
    both = VotingClassifier([("lr", logistic), ("xgb", booster())], voting="soft")
    vote = VotingCombiner([("both", both)]).fit(np.ones((30, 1)), Y + 1)
    assert vote.predict([[1]]).tolist() == [2]
    assert logistic.class_weight == {1: 1, 2: 100, 3: 1}


def test_it_equals_the_classifier_on_real_labels():
    plain = LogisticRegression().fit(STEPS, WORDS, sample_weight=Y + 1)
    wrapped = LabelEncodedClassifier(LogisticRegression())
    wrapped.fit(STEPS, WORDS, sample_weight=Y + 1)
    assert_allclose(wrapped.predict_proba(STEPS), plain.predict_proba(STEPS))
    assert_allclose(wrapped.decision_function(STEPS), plain.decision_function(STEPS))
    assert_allclose(wrapped.coef_, plain.coef_)
    assert not hasattr(LabelEncodedClassifier(booster()), "decision_function")


def test_an_eval_set_is_in_the_real_labels():
    wrapped = LabelEncodedClassifier(booster())
    wrapped.fit(STEPS, Y + 1, eval_set=[(STEPS, Y + 1)], verbose=False)
    on_codes = booster().fit(STEPS, Y, eval_set=[(STEPS, Y)], verbose=False)
    assert wrapped.evals_result() == on_codes.evals_result()
    with pytest.raises(ValueError, match="eval_set has the label 0, which y lacks"):
        wrapped.fit(STEPS, Y + 1, eval_set=[(STEPS, Y)])


def test_routing(fits):
    with config_context(enable_metadata_routing=True):
        wrapped = LabelEncodedClassifier(Spy().set_fit_request(hint="clue"))
        wrapped.fit(STEPS, WORDS, clue="x")
    assert fits[0]["hint"] == "x"
    assert_array_equal(fits[0]["y"], Y)


def test_what_would_be_misread_is_refused():
    abstaining = LabelEncodedClassifier(VotingCombiner([("a", Spy())], alpha=np.inf))
    with pytest.raises(ValueError, match="predicted -1"):
        abstaining.fit(STEPS, WORDS).predict(STEPS)
    with pytest.raises(ValueError, match="needs no wrapper"):
        LabelEncodedClassifier(FrozenEstimator(Spy().fit(STEPS, Y))).fit(STEPS, Y)
