"""An exported model, run in onnxruntime, answers as the estimator does."""

import itertools
import json

import pytest
import sklearn
from sklearn.utils.fixes import parse_version

pytest.importorskip("skl2onnx", exc_type=ImportError)  # it lags behind scikit-learn

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from onnxruntime import InferenceSession
from scipy import sparse
from skl2onnx import update_registered_converter
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from skl2onnx.operator_converters.linear_classifier import (
    convert_sklearn_linear_classifier,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from skcombine import (
    BordaCombiner,
    CertifiedAlphaClassifier,
    Combiner,
    Judge,
    LabelEncodedClassifier,
    LeastCostClassifierCV,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.export import to_onnx
from tests.pools import Column, gappy_votes, noisy_data, pool

pytestmark = pytest.mark.filterwarnings("error:.*in ONNX", "ignore:handle_unknown")

ROWS, TRUTH = noisy_data(500)
X, Y, X_NEW = ROWS[:300], TRUTH[:300], ROWS[300:]
WORDS = np.array(["ant", "bée", "cat"])
SILENT = 3  # no class of the combiners that read PATTERNS
PATTERNS = np.array(list(itertools.product([0.0, 1, 2, SILENT], repeat=4)))
RULES = [
    rules.Vote(),
    rules.WeightedVote(),
    rules.NaiveBayes(),
    rules.SoftVote(weights=[1, 0, 3]),
    rules.SoftVote("product", weights=[1, 0.5, 0]),
    rules.LearnedSoftVote(),
    rules.GreedySelection(),
    rules.Auto(),
    rules.Auto("label"),
]


def run(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    session = InferenceSession(model.SerializeToString())
    assert [output.name for output in session.get_outputs()] == [
        "label",
        "probabilities",
    ]
    return session.run(None, inputs)


def assert_exports(estimator, sample=X[:20], rows=X_NEW, inputs=None, atol=1e-5):
    label, proba = run(to_onnx(estimator, sample), inputs or {"X": rows})
    expected = estimator.predict(rows)
    assert_array_equal(label, expected)
    assert (label.dtype == object) == (expected.dtype.kind in "UO")
    assert_allclose(proba, estimator.predict_proba(rows), rtol=0, atol=atol)
    assert_array_equal(proba.argmax(1), estimator.predict_proba(rows).argmax(1))
    return label


def readers():
    """Trees that each vote what one column of PATTERNS holds."""
    return [
        (f"m{index}", FrozenEstimator(DecisionTreeClassifier().fit(PATTERNS, column)))
        for index, column in enumerate(PATTERNS.astype(int).T)
    ]


def assert_same_on_every_pattern(rule, alphas, missing=0.2):
    votes, y = gappy_votes(0, n_rows=300, n_members=4, missing=missing)
    votes, y = np.nan_to_num(votes, nan=SILENT), np.where(np.arange(300) < 40, 2, y)
    if getattr(rule, "smoothing", None) == 0:
        votes, y = votes[35:50], y[35:50]  # few enough to leave zeros in the tables
    combiner = Combiner(readers(), rule, handle_unknown="missing", classes=[0, 1, 2])
    combiner.fit(votes, y)
    assert combiner.classes_.tolist() == [0, 1, 2]
    for alpha in alphas:
        combiner.set_params(alpha=alpha)
        assert_exports(combiner, PATTERNS[:1], PATTERNS, atol=1e-12)


@pytest.mark.parametrize("tie_break", ["first", "prior", "member"])
@pytest.mark.parametrize(
    ("weights", "share_of"), [(None, "all"), ([0, 0.1, 0.2, 0.3], "cast")]
)
def test_the_vote_with_ties_and_missing_votes(weights, tie_break, share_of):
    assert_same_on_every_pattern(rules.Vote(weights, tie_break, share_of), [None, 0.5])


@pytest.mark.parametrize("silence", ["ignore", "evidence"])
def test_auto_with_missing_votes(silence):
    assert_same_on_every_pattern(rules.Auto("label", silence), [None, 0.6])


def test_auto_on_ordered_grades():
    y = np.arange(300) % 3
    votes = y[:, None] + np.random.default_rng(0).normal(0.4, 0.5, (300, 4))
    combiner = Combiner(
        readers(), rules.Auto("label"), handle_unknown="missing", classes=[0, 1, 2]
    )
    combiner.fit(votes.round().clip(0, SILENT), y)
    assert_exports(combiner, PATTERNS[:1], PATTERNS, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_auto_on_a_panel_that_mixes_levels(n_classes):
    hard = VotingClassifier([("bayes", GaussianNB())], flatten_transform=False)
    members = [
        *pool(),
        ("forest", RandomForestClassifier(4, random_state=0)),  # its classes often tie
        ("svc", scaled(SVC())),
        ("ridge", RidgeClassifier()),
        ("perceptron", Perceptron()),
        ("hard", hard),
    ]
    combiner = Combiner(members, rules.Auto(), cv=2, alpha=0.7)
    combiner.fit(X, WORDS[Y % n_classes])
    assert combiner.rule_.levels_ == ["probability"] * 4 + ["score"] * 3 + ["label"]
    assert_exports(combiner, atol=1e-4)


def test_every_form_of_alpha():
    alphas = ["majority", "unanimity", 0.75, 1, np.inf, {0: 0.75, 2: np.inf}]
    assert_same_on_every_pattern(rules.Vote(), alphas)


@pytest.mark.parametrize(
    ("rule", "missing"),
    [
        (rules.WeightedVote(), 0.2),
        (rules.WeightedVote(calibration="discount"), 0),
        (rules.WeightedVote(priors=[0.5, 0, 0.5], calibration=None), 0.2),
        (rules.NaiveBayes(calibration="discount"), 0.2),
        (rules.NaiveBayes(silence="evidence"), 0.2),
        (rules.NaiveBayes(smoothing=0), 0.2),
        (rules.NaiveBayes(smoothing=0, priors=[0.5, 0, 0.5], silence="evidence"), 0.2),
    ],
    ids=str,
)
def test_a_posterior_with_vetoes_and_missing_votes(rule, missing):
    assert_same_on_every_pattern(rule, [None, 0.45], missing)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_each_rule_on_real_members(rule, n_classes):
    combiner = Combiner(pool(), rule, cv=2).fit(X, WORDS[Y % n_classes])
    assert_exports(combiner)
    label = assert_exports(combiner.set_params(alpha={"ant": 0.8, "bée": 0.7}))
    assert 0 < np.mean(label == "reject") < 1


@pytest.mark.parametrize(
    ("labels", "reject_label"),
    [
        ([-1, 7, 1000], "auto"),
        ([False, True, True], "auto"),
        ([2.0, 4.0, 8.0], np.nan),
        ([0, 1, 2], 0.5),
        (np.array([3, 5, 200], np.uint8), "auto"),
        (WORDS.astype(object), "ask a person"),
    ],
)
def test_labels_come_out_as_predict_gives_them(labels, reject_label):
    members = [("logistic", LogisticRegression()), ("forest", forest(5))]
    combiner = VotingCombiner(members, reject_label=reject_label)
    assert_exports(combiner.fit(X, np.asarray(labels)[Y]))
    label = assert_exports(combiner.set_params(alpha="unanimity"))
    assert label.dtype in (object, combiner.predict(X_NEW).dtype)


def forest(n_trees, seed=0):
    return RandomForestClassifier(n_trees, random_state=seed)


@pytest.mark.parametrize("alpha", [None, 0.1, 0.7])
def test_single_precision_moves_no_exact_tie_and_no_support_equal_to_alpha(alpha):
    members = [("a", forest(10)), ("b", forest(10, seed=1))]
    combiner = SoftVoteCombiner(members, alpha=alpha).fit(X, Y % 2)
    top = combiner.predict_support(X_NEW).max(axis=1)
    assert np.isclose(top, 0.5).sum() > 3
    assert np.isclose(top, 0.7).sum() > 3
    assert_exports(combiner)


def test_a_preset_is_exported_with_the_arguments_set_after_fit():
    members = [*pool(), ("svc", SVC()), ("linear", LinearSVC()), ("gone", "drop")]
    combiner = VotingCombiner(members, early_exit=True).fit(X, Y)
    assert_exports(combiner.set_params(weights=[1, 1, 3, 1, 2, 9], alpha=0.6))


def scaled(estimator):
    return make_pipeline(StandardScaler(), "passthrough", estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        scaled(scaled(WeightedVoteCombiner(pool(), cv=2, alpha=0.7))),
        make_pipeline(
            FrozenEstimator(scaled(PCA(4)).fit(X)),
            SoftVoteCombiner([("inner", scaled(GaussianNB())), *pool()], alpha=0.7),
        ),
        scaled(
            TunedAlphaClassifierCV(
                make_pipeline(PCA(4), SoftVoteCombiner(pool(), alpha=0.01)),
                reject_cost=0.3,
                cv=2,
            )
        ),
        CertifiedAlphaClassifier(
            FrozenEstimator(NaiveBayesCombiner(pool(), cv=2).fit(X_NEW, TRUTH[300:])),
            max_error=0.35,
        ),
        GridSearchCV(
            scaled(VotingCombiner(pool())),
            {"votingcombiner__alpha": [1.0]},
            scoring="accuracy",
            cv=2,
        ),
    ],
    ids=["nested", "frozen step", "tuned", "certified", "search"],
)
def test_pipelines_wrappers_and_searches(estimator):
    label = assert_exports(estimator.fit(X, Y))
    assert 0 < np.mean(label == -1) < 1


@pytest.mark.parametrize("combiner", [VotingCombiner, SoftVoteCombiner])
def test_frozen_searched_and_label_encoded_members(combiner):
    y, search = WORDS[Y], {"C": [0.01, 1]}
    members = [
        ("some", FrozenEstimator(scaled(GaussianNB()).fit(X[Y > 0], y[Y > 0]))),
        ("search", RandomizedSearchCV(LogisticRegression(), search, n_iter=2, cv=2)),
        ("coded", scaled(LabelEncodedClassifier(make_pipeline(PCA(3), forest(3))))),
    ]
    assert_exports(combiner(members).fit(X, y))


def register(classifier, converter):
    update_registered_converter(
        classifier,
        classifier.__name__,
        calculate_linear_classifier_output_shapes,
        converter,
        options={"nocl": [True, False], "zipmap": [True, False], "raw_scores": [False]},
    )


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("combiner", [VotingCombiner, SoftVoteCombiner])
def test_boosters_need_no_registering(combiner, n_classes):
    members = [
        ("xgboost", XGBClassifier(n_estimators=5, n_jobs=1)),
        ("lightgbm", LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)),
        *pool()[:1],
    ]
    assert_exports(combiner(members).fit(X, WORDS[Y % n_classes]))


def xgboost():
    return XGBClassifier(n_estimators=10, n_jobs=1)


@pytest.mark.parametrize("names", [["size (cm)", "legs", "tame"], ["f2", "f0", "f1"]])
@pytest.mark.parametrize("member", [xgboost(), CalibratedClassifierCV(xgboost(), cv=2)])
@pytest.mark.parametrize("labels", [np.arange(3), WORDS], ids=["codes", "words"])
def test_xgboost_fitted_on_a_frame(member, names, labels):
    columns = X[:, 0], X[:, 1].round().astype(int), X[:, 2] > 0
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)))
    inputs = {name: frame[[name]].to_numpy() for name in frame}
    combiner = SoftVoteCombiner([("xgboost", member)]).fit(frame, labels[Y])
    assert_exports(combiner, frame, frame, inputs)
    assert combiner.estimators_[0].feature_names_in_.tolist() == names


GRID = (X * 3).round() / 10  # values repeat, so XGBoost's splits fall right on them


@pytest.mark.parametrize(
    ("scaler", "rows"),
    [
        (StandardScaler(), GRID),
        pytest.param(
            StandardScaler(),
            GRID.astype(np.float32),
            marks=pytest.mark.skipif(
                parse_version(sklearn.__version__) < parse_version("1.8"),
                reason="its scaler mixes two precisions, so the export is refused",
            ),
        ),
        (StandardScaler(), (GRID * 10).astype(int)),
        (MinMaxScaler(), GRID),
        (MaxAbsScaler(), GRID),
        (RobustScaler(), GRID),
        (make_column_transformer((StandardScaler(), [0, 1]), (PCA(), [2, 3])), GRID),
    ],
)
def test_a_scaler_before_xgboost_moves_no_row_across_a_split(scaler, rows):
    combiner = SoftVoteCombiner([("xgboost", xgboost()), *pool()[:1]])
    assert_exports(make_pipeline(scaler, combiner).fit(rows, Y), rows, rows)


def test_steps_that_round_are_blamed_and_both_ways_out_work():
    steps = make_pipeline(SimpleImputer(), StandardScaler())  # ONNX imputes in float32
    members = [("xgboost", xgboost()), ("logistic", LogisticRegression())]
    around = make_pipeline(steps, SoftVoteCombiner(members)).fit(GRID, Y)
    message = r"XGBClassifier itself .*\(SimpleImputer, StandardScaler\).*single prec"
    with pytest.raises(ValueError, match=message):
        to_onnx(around, GRID)
    prepared = steps.transform(GRID)
    assert_exports(around[1], prepared, prepared)
    members[1] = "logistic", scaled(LogisticRegression())
    inside = make_pipeline(SimpleImputer(), SoftVoteCombiner(members))
    assert_exports(inside.fit(GRID, Y), GRID, GRID)


def test_a_scaler_is_not_blamed_for_a_wrong_converter():
    combiner = scaled(SoftVoteCombiner([("lda", LinearDiscriminantAnalysis())]))
    with pytest.raises(ValueError, match=r"'lda'.*Its converter is at fault"):
        to_onnx(combiner.fit(X, Y % 2), X)


def with_gaps(rows):
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)


@pytest.mark.parametrize("train", [X, with_gaps(X)], ids=["clean", "gaps"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "member",
    [
        forest(5),
        scaled(DecisionTreeClassifier(random_state=0)),
        ExtraTreesClassifier(5, random_state=0),
        BaggingClassifier(n_estimators=3, random_state=0),
        CalibratedClassifierCV(forest(3), cv=2),
        CalibratedClassifierCV(make_pipeline(SimpleImputer(), GaussianNB()), cv=2),
        HistGradientBoostingClassifier(max_iter=3),
        xgboost(),
        make_pipeline(SimpleImputer(), LogisticRegression()),
        OneVsRestClassifier(RandomForestClassifier(5, max_depth=3, random_state=0)),
    ],
    ids=lambda member: type(member).__name__,
)
def test_a_row_with_a_nan_gets_the_answer_of_predict(member, n_classes, train):
    combiner = SoftVoteCombiner([("member", member)]).fit(train, Y % n_classes)
    assert_exports(combiner, X[:20], with_gaps(X_NEW))


@pytest.mark.parametrize(
    "member",
    [
        LogisticRegression(),
        scaled(KNeighborsClassifier()),
        make_pipeline(Binarizer(), forest(3)),
        make_pipeline(make_union(PCA(2), SimpleImputer()), forest(3)),
        CalibratedClassifierCV(GaussianNB(), cv=2),
        AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=2),
    ],
    ids=["logistic", "neighbours", "binarizer", "union", "calibrated", "boosted"],
)
@pytest.mark.parametrize("labels", [WORDS, np.array([0, 1, 1])])
def test_a_row_that_predict_refuses_gets_the_reject_label(member, labels):
    combiner = VotingCombiner([("forest", forest(3)), ("member", member)])
    rows = with_gaps(X_NEW)
    is_whole = ~np.isnan(rows).any(axis=1)
    with pytest.raises(ValueError, match="NaN"):
        combiner.fit(X, labels[Y]).predict(rows)
    label, proba = run(to_onnx(combiner, X[:20]), {"X": rows})
    assert_array_equal(label[is_whole], combiner.predict(rows[is_whole]))
    assert set(label[~is_whole]) == {combiner.reject_label_}
    assert_array_equal(np.isnan(proba).all(axis=1), ~is_whole)


def test_a_nan_that_a_converter_would_turn_into_zero_is_rejected():
    model = make_pipeline(PowerTransformer(), VotingCombiner([("forest", forest(3))]))
    rows = with_gaps(X_NEW)
    label, _ = run(to_onnx(model.fit(X, Y), X[:20]), {"X": rows})
    is_whole = ~np.isnan(rows).any(axis=1)
    assert_array_equal(label, np.where(is_whole, model.predict(rows), -1))


def test_only_a_nan_that_no_step_fills_is_rejected():
    prepare = make_column_transformer((SimpleImputer(), [0]), (StandardScaler(), [1]))
    model = make_pipeline(prepare, VotingCombiner(pool())).fit(X, Y)
    rows = np.where(np.eye(3, 6), np.nan, X[:3])  # filled, passed on, and dropped
    label, _ = run(to_onnx(model, X), {"X": rows})
    filled, dropped = model.predict(rows[::2])
    assert label.tolist() == [filled, -1, dropped]


@pytest.mark.parametrize(
    ("labels", "reject_label"), [(WORDS, "ask"), ([3, 5, 8], -1), ([0, 1, 2], 0.5)]
)
def test_the_metadata_holds_the_classes_and_the_reject_label(labels, reject_label):
    combiner = VotingCombiner(pool(), reject_label=reject_label)
    model = to_onnx(combiner.fit(X, np.asarray(labels)[Y]), X[:20])
    stored = InferenceSession(model.SerializeToString()).get_modelmeta()
    assert {
        key: json.loads(text) for key, text in stored.custom_metadata_map.items()
    } == {
        "classes": list(labels),
        "reject_label": reject_label,
    }


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_gives_an_input_for_each_column(make_frame):
    columns = {"X": X[:, 0], "größe (cm)": X[:, 1], "n": X[:, 2].round().astype(int)}
    inputs = {name: column[:, None] for name, column in columns.items()}
    frame = make_frame(columns)
    assert_exports(SoftVoteCombiner(pool()).fit(frame, Y), frame, frame, inputs)


def test_a_frame_of_text_numbers_and_gaps():
    frame = pd.DataFrame(
        {
            "unused": X[:, 0],
            "size (cm)": np.where(X[:, 5] > 1, np.nan, X[:, 1]),
            "legs": X[:, 2].round().astype(int),
            "kind": pd.Categorical(WORDS[(Y + (X[:, 3] > 1)) % 3]),
        }
    )
    inputs = {name: frame[[name]].to_numpy() for name in frame}
    prepare = make_column_transformer(
        (SimpleImputer(), ["size (cm)", "legs"]), (OneHotEncoder(), ["kind"])
    )
    around = make_pipeline(prepare, VotingCombiner(pool()))
    inside = VotingCombiner([(name, make_pipeline(prepare, m)) for name, m in pool()])
    for estimator in around, inside:
        assert_exports(estimator.fit(frame, Y), frame[:20], frame, inputs)


@pytest.mark.parametrize(
    ("sample", "rows"),
    [
        (X.astype(np.float32), X_NEW.astype(np.float32)),
        (X.astype(int), X_NEW.astype(int)),
        (X.tolist(), X_NEW),
        (sparse.csr_array(X), X_NEW),
        (pd.DataFrame(X), X_NEW),
    ],
    ids=["float32", "int", "list", "sparse", "numbered frame"],
)
def test_other_samples_give_one_input(sample, rows):
    combiner = SoftVoteCombiner(pool()[::2]).fit(sample, Y)
    assert_exports(combiner, sample, rows)


@pytest.mark.parametrize(
    "rule",
    [
        rules.Vote([0, 1]),
        rules.SoftVote("product", [0, 1]),
        rules.LearnedSoftVote(),
        rules.GreedySelection(max_members=1),
    ],
    ids=str,
)
def test_a_member_with_no_say_is_left_out(rule):
    good = FrozenEstimator(LogisticRegression().fit(X, Y))

    def wrong(rows):  # a function could not be converted
        assert not is_fitted
        proba = good.predict_proba(rows)
        is_doubtful = proba[np.arange(len(Y)), Y, None] < 0.4
        return np.where(is_doubtful, np.eye(3)[(Y + 1) % 3], proba)

    is_fitted = False
    combiner = Combiner([("wrong", wrong), ("good", good)], rule)
    combiner.fit(X, Y)
    is_fitted = True
    assert_exports(combiner)
    assert_exports(combiner.prune())


class Reversed(rules.Vote):
    def support(self, outputs):
        return super().support(outputs)[:, ::-1]


class Contrary(VotingCombiner):
    def predict(self, X):
        return 2 - super().predict(X)


def with_member(member):
    return VotingCombiner([*pool()[:1], ("odd", member)])


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (BordaCombiner(pool()), "rule Borda cannot"),
        (Combiner(pool(), rules.MedianVote()), "rule MedianVote cannot"),
        (Combiner(pool(), rules.Stack(), cv=2), "rule Stack cannot"),
        (Combiner(pool(), Reversed()), "rule Reversed cannot.*not a subclass"),
        (SoftVoteCombiner(pool(), rule="median"), "SoftVote by 'mean' or 'product'"),
        (Contrary(pool()), "The estimator gives another answer"),
        (scaled(GaussianNB()), "must be one of skcombine's combiners.*got GaussianNB"),
        (with_member(lambda rows: np.zeros(len(rows), int)), "'odd'.*no Python code"),
        (with_member(Judge(lambda row: 0)), "'odd' .Judge.*no Python code"),
        (with_member(DummyClassifier()), "DummyClassifier, in member 'odd', cannot"),
        (make_pipeline(KNNImputer(), VotingCombiner(pool())), "KNNImputer, in the"),
        (with_member(VotingCombiner(pool())), "VotingCombiner, in member 'odd'"),
        (
            make_pipeline(FunctionTransformer(np.tanh), VotingCombiner(pool())),
            "FunctionTransformer, in the Pipeline, cannot",
        ),
    ],
)
def test_the_rest_is_refused_by_name(estimator, message):
    estimator.fit(X, Y)
    with pytest.raises(ValueError, match=message):
        to_onnx(estimator, X)


TEXTS = np.array(["Good FILM", "bad film", "GOOD plot", "the Bad plot"] * 5, object)


@pytest.mark.parametrize("stop_words", [None, ["the"]])
def test_text_needs_no_english_locale(stop_words):
    member = make_pipeline(TfidfVectorizer(stop_words=stop_words), LogisticRegression())
    combiner = SoftVoteCombiner([("words", member)]).fit(TEXTS, np.arange(20) % 2)
    assert_exports(combiner, TEXTS, TEXTS)


def bent(*later):
    return make_pipeline(StandardScaler(), FunctionTransformer(np.tanh), *later)


@pytest.mark.parametrize(
    "container",
    [
        make_column_transformer(("passthrough", [0]), (PCA(), [1]), (bent(), [2, 3])),
        make_union(PCA(2), make_column_transformer((bent(PCA()), [2, 3]))),
        VotingClassifier(
            [*pool()[:1], ("bent", bent(GaussianNB()))],
            voting="soft",
            flatten_transform=False,
        ),
        CalibratedClassifierCV(bent(GaussianNB()), cv=2),
        BaggingClassifier(bent(GaussianNB()), n_estimators=2, random_state=0),
    ],
    ids=lambda container: type(container).__name__,
)
def test_the_step_that_fails_is_named_with_its_container(container):
    is_classifier = hasattr(container, "predict")
    member = container if is_classifier else make_pipeline(container, GaussianNB())
    message = f"^{type(container).__name__}, in member 'odd'.*FunctionTransformer"
    with pytest.raises(ValueError, match=message):
        to_onnx(with_member(member).fit(X, Y), X)


def test_a_container_that_is_itself_at_fault_is_named():
    member = VotingClassifier(pool(), flatten_transform=True)
    with pytest.raises(ValueError, match=r"^VotingClassifier, in member 'odd'"):
        to_onnx(with_member(member).fit(X, Y), X)


def test_a_step_that_only_onnxruntime_refuses_gives_its_reason():
    frame = pd.DataFrame({"size": X[:20, 0], "text": TEXTS})
    lookahead = TfidfVectorizer(token_pattern=r"(?=\w)\w+")
    prepare = make_column_transformer((StandardScaler(), ["size"]), (lookahead, "text"))
    combiner = make_pipeline(prepare, VotingCombiner(pool()[:1])).fit(frame, Y[:20])
    with pytest.raises(ValueError, match=r"^ColumnTransformer, in the .*ONNXRuntime"):
        to_onnx(combiner, frame)


def test_a_refused_member_is_never_asked():
    combiner = with_member(judge := Column(0)).fit(X, Y)
    with pytest.raises(ValueError, match="Member 'odd'"):
        to_onnx(combiner, X)
    assert judge.rows_asked == []


def test_precomputed_and_unfitted_combiners_are_refused():
    votes = np.column_stack([Y, Y])
    with pytest.raises(ValueError, match="estimators='precomputed' cannot"):
        to_onnx(VotingCombiner("precomputed").fit(votes, Y), votes)
    combiner = VotingCombiner(pool())
    for unfitted in combiner, TunedAlphaClassifierCV(combiner, reject_cost=0.2):
        with pytest.raises(NotFittedError):
            to_onnx(unfitted, X)


def test_labels_that_no_onnx_type_holds_are_refused():
    combiner = VotingCombiner(pool(), alpha=1, reject_label=0.5).fit(X, Y + 2**60)
    with pytest.raises(ValueError, match="No number type"):
        to_onnx(combiner, X)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (X[:0], "no rows"),
        (X[:, :4], "4 features"),
        (X[0], "one-dimensional"),
        (pd.DataFrame(X[:, :2], columns=["a", "label"]), "column named 'label'"),
        (pl.DataFrame({"kind": ["a", None]}), "'kind' must be all numbers or all text"),
    ],
)
def test_a_bad_sample_is_refused(sample, message):
    with pytest.raises(ValueError, match=message):
        to_onnx(VotingCombiner(pool()).fit(X, Y), sample)


class Overruled(LogisticRegression):
    """Its converter does not know that the first rows of X get other answers."""

    n_changed = 0

    def decision_function(self, rows):
        is_changed = np.isin(rows[:, :1], X[: self.n_changed, 0])
        return super().decision_function(rows) * np.where(is_changed, -1, 1)


@pytest.mark.parametrize("combiner", [VotingCombiner, SoftVoteCombiner])
def test_a_conversion_that_changes_answers_does_not_pass_in_silence(combiner):
    register(Overruled, convert_sklearn_linear_classifier)
    fitted = combiner([*pool(), ("odd", Overruled())]).fit(X, Y)
    fitted.estimators_[-1].n_changed = 3
    with pytest.warns(UserWarning, match="another answer in ONNX on 3 of the 300 rows"):
        to_onnx(fitted, X)
    fitted.estimators_[-1].n_changed = 100
    with pytest.raises(ValueError, match=r"Member 'odd' .* 100 of the 300 rows"):
        to_onnx(fitted, X)


@pytest.mark.parametrize(
    "goal", [{}, {"reject_cost": 0.4}, {"min_coverage": 0.8}], ids=repr
)
@pytest.mark.parametrize(
    "rule", [rules.Vote(), rules.NaiveBayes(), rules.SoftVote(), rules.Auto()], ids=repr
)
@pytest.mark.filterwarnings("ignore:Only .* of the rows are reviewed")
def test_a_cost_model(rule, goal):
    combiner = scaled(Combiner(pool(), rule, cv=2))
    model = LeastCostClassifierCV(combiner, error_cost={2: 6}, cv=2, **goal).fit(X, Y)
    answers = model.predict(X_NEW)
    assert np.any(answers != model.estimator_.predict(X_NEW))
    assert (-1 in answers) == bool(goal)
    assert_exports(model)
