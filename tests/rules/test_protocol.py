"""A rule written outside the package, with public names only, works everywhere."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, ShuffleSplit

from skcombine import (
    BordaCombiner,
    CertifiedAlphaClassifier,
    Combiner,
    NaiveBayesCombiner,
    SoftVoteCombiner,
    TunedAlphaClassifierCV,
    VotingCombiner,
    WeightedVoteCombiner,
    rules,
)
from skcombine.inspection import ensemble_report
from skcombine.metrics import make_reject_scorer
from tests.pools import STEPS, Column, Spy, gappy_votes, noisy_data, pool
from tests.test_estimator_checks import check

Y = STEPS.ravel()


class Trusting(rules.Rule):
    """Each vote counts its member's accuracy, raised to a power."""

    def __init__(self, power=1):
        self.power = power

    def fit(self, outputs, y, sample_weight=None):
        is_right = outputs.values == y[:, None]
        self.trust_ = np.average(is_right, 0, sample_weight) ** self.power + 1e-9
        return self

    def support(self, outputs):
        voted = outputs.values[:, :, None] == np.arange(outputs.n_classes)
        return np.einsum("m,rmk->rk", self.trust_, voted) / self.trust_.sum()


class Constant(rules.Rule):
    def __init__(self, answer=None):
        self.answer = answer

    def support(self, outputs):
        return self.answer


class Recorder(rules.Rule):
    requires_y = False

    def fit(self, outputs, y, sample_weight=None):
        self.outputs_, self.y_, self.weight_, self.calls_ = outputs, y, sample_weight, 0
        return self

    def support(self, outputs):
        self.calls_ += 1
        return np.ones((len(outputs.values), outputs.n_classes))


@pytest.mark.filterwarnings("ignore")
def test_a_users_rule_passes_the_estimator_checks():
    check(Combiner(pool(), Trusting(), cv=2))


def test_a_users_rule_abstains_and_is_tuned_pickled_and_reported():
    X, y = noisy_data(400)
    model = Combiner(pool(), Trusting(), alpha=0.9).fit(X, y)
    votes = model.transform(X)
    answers = np.where((votes == votes[:, :1]).all(axis=1), votes[:, 0], -1)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), answers)
    assert ensemble_report(model, X, y).to_dict()["coverage"] == np.mean(answers >= 0)
    for wrapper in (
        TunedAlphaClassifierCV(model, reject_cost=0.3),
        CertifiedAlphaClassifier(model, max_error=0.45, random_state=0),
    ):
        wrapper.fit(X, y).estimator_.set_params(alpha=wrapper.alpha_)
        assert_array_equal(wrapper.predict(X), wrapper.estimator_.predict(X))
        assert wrapper.predict(X).max() == 2


def test_the_rule_and_its_arguments_can_be_searched():
    votes, y = gappy_votes(3, 300, missing=0)
    votes[:, 0] = np.where(np.arange(300) % 20, y, 0)
    grid = [
        {"rule": [rules.Vote()], "rule__share_of": ["cast"]},
        {"rule": [Trusting()], "rule__power": [0, 9]},
    ]
    scorer = make_reject_scorer(reject_cost=0.5)
    search = GridSearchCV(Combiner("precomputed"), grid, scoring=scorer).fit(votes, y)
    assert search.best_estimator_.rule_.power == 9
    plain, equal_trust, _ = search.cv_results_["mean_test_score"]
    assert plain == equal_trust


def test_an_argument_of_the_default_rule_is_set_on_auto():
    model = Combiner("precomputed").set_params(rule__class_weight="balanced")
    assert repr(model.rule) == repr(rules.Auto(class_weight="balanced"))


def test_a_new_rule_waits_for_the_next_fit():
    rule = rules.Vote(weights=[1, 3])
    model = Combiner("precomputed", rule, classes=[0, 1]).fit([[0, 1]])
    assert model.set_params(rule__weights=[3, 1]).predict([[0, 1]]) == 1
    assert model.fit([[0, 1]]).predict([[0, 1]]) == 0
    preset = VotingCombiner("precomputed", classes=[0, 1]).fit([[0, 1]])
    assert preset.set_params(tie_break="member").rule_.tie_break == "member"


@pytest.mark.parametrize(
    ("preset", "rule"),
    [
        (VotingCombiner([], weights=[2, 1, 1, 9]), rules.Vote([2, 1, 1, 9])),
        (VotingCombiner([], tie_break="prior"), rules.Vote(tie_break="prior")),
        (WeightedVoteCombiner([], smoothing=1), rules.WeightedVote(1)),
        (NaiveBayesCombiner([]), rules.NaiveBayes()),
        (BordaCombiner([]), rules.Borda()),
        (SoftVoteCombiner([], rule="product"), rules.SoftVote("product")),
        (SoftVoteCombiner([], rule="learned"), rules.LearnedSoftVote()),
    ],
)
def test_a_preset_is_the_combiner_with_its_rule(preset, rule):
    X, y = noisy_data()
    shared = {"estimators": [*pool(), ("out", "drop")], "alpha": 0.6}
    preset = clone(preset).set_params(**shared).fit(X, y)
    general = Combiner(rule=rule, **shared).fit(X, y)
    assert preset.rule_.get_params() == rule.get_params()
    for method in "predict", "predict_proba", "predict_support", "transform":
        assert_array_equal(getattr(preset, method)(X), getattr(general, method)(X))


def test_what_fit_is_given():
    X, cv = np.arange(30)[:, None] % 3, ShuffleSplit(2, test_size=10, random_state=0)
    model = Combiner([("old", Column(0)), ("new", Spy())], Recorder(), cv=cv)
    rule = model.fit(X, Y, sample_weight=Y + 1).rule_
    outputs, tested = rule.outputs_, np.concatenate([test for _, test in cv.split(X)])
    assert outputs.member_names == ["old", "new"]
    assert_array_equal(outputs.values[:, 0], outputs.X[:, 0])
    assert_array_equal(rule.y_[:20], Y[tested])
    assert_array_equal(rule.weight_, rule.y_ + 1)
    assert_array_equal(outputs.validated.sum(axis=0), [50 - len(set(tested)), 20])
    assert_array_equal(outputs.values[:, 1], outputs.validated[:, 1] - 1)


def test_a_rule_may_learn_from_some_labels_or_none():
    model = Combiner("precomputed", Recorder(), classes=["a", "b"])
    votes = [["a", None], ["b", "b"]]
    assert model.fit(votes).rule_.y_ is None
    assert model.fit(votes, [None, np.nan]).rule_.y_ is None
    assert model.fit(votes, [None, "b"]).rule_.y_.tolist() == [-1, 1]
    assert model.rule_.outputs_.values.tolist() == [[0, -1], [1, 1]]
    assert model.rule_.outputs_.X is None
    model.predict_proba(votes)
    assert model.rule_.calls_ == 1
    with pytest.raises(ValueError, match="missing labels"):
        Combiner([("a", Spy())], Recorder()).fit(votes, [None, "b"])


def test_a_rule_that_learns_nothing_runs_no_cv(fits):
    model = Combiner([("a", Spy())], Constant([[0, 0, 0]]), early_exit=True)
    assert model.fit(STEPS[5:], Y[5:]).predict([[0]]) == 1
    assert len(fits) == 1


@pytest.mark.parametrize("answer", [[1, 0], [[2, 0]], [[np.nan, 0]], [[-1, 0]], "a"])
def test_a_bad_support_names_the_rule(answer):
    model = Combiner("precomputed", Constant(answer), classes=[0, 1]).fit([[0]])
    with pytest.raises(ValueError, match=r"Constant\.support must give"):
        model.predict([[0]])


class Misspelled(Constant):
    level = "proba"


@pytest.mark.parametrize("rule", ["vote", rules.Vote, Misspelled()])
def test_what_is_no_rule(rule):
    with pytest.raises(ValueError, match=r"rule must be an instance|Misspelled\.level"):
        Combiner(pool(), rule).fit(STEPS, Y)


class Contrary(rules.Vote):
    def support(self, outputs):
        return 1 - super().support(outputs)


def test_a_subclass_of_a_built_in_rule_has_the_last_word():
    members = [("a", Column(0))]
    model = Combiner(members, Contrary(), classes=[0, 1], early_exit=True).fit([[0]])
    assert model.predict([[0], [1]]).tolist() == [1, 0]


def test_a_rule_alone_equals_the_rule_in_a_combiner():
    votes, y = gappy_votes(0)
    outputs = rules.Outputs(np.nan_to_num(votes, nan=-1).astype(int), [0, 1, 2])
    alone = rules.NaiveBayes().fit(outputs, y).support(outputs)
    model = NaiveBayesCombiner("precomputed").fit(votes, y)
    assert_allclose(alone, model.predict_support(votes))


def test_misusing_a_rule_alone():
    outputs = rules.Outputs([[0, 1]], [0, 1], validated=[[True, False]])
    for values in [[2]], [[0.5]], [0], [[[0.5]]]:
        with pytest.raises(ValueError, match="values must be"):
            rules.Outputs(values, [0, 1])
    with pytest.raises(ValueError, match="member_names has 1 names"):
        rules.Outputs([[0, 1]], [0, 1], member_names=["a"])
    with pytest.raises(NotFittedError):
        rules.NaiveBayes().support(outputs)
    with pytest.raises(TypeError, match="holds a score for each class"):
        rules.SoftVote().support(outputs)
    with pytest.raises(ValueError, match="y must hold a class's position"):
        rules.NaiveBayes().fit(outputs, ["a"])
    with pytest.raises(ValueError, match="no effect with how='min'"):
        rules.SoftVote("min", [1]).support(rules.Outputs([[[0.5, 0.5]]], [0, 1]))
    assert (rule := rules.Vote()).fit(outputs, [0]) is rule


class Tagged(VotingCombiner):
    def __init__(self, estimators, lambda_=1):
        super().__init__(estimators)
        self.lambda_ = lambda_


def test_an_argument_that_ends_in_an_underscore_survives_fit():
    assert Tagged(pool(), lambda_=7).fit(STEPS, Y).get_params()["lambda_"] == 7


@pytest.mark.parametrize("encode", [lambda column: column, pa.Array.dictionary_encode])
def test_an_arrow_table_of_votes(encode):
    columns = {"ann": ["a", None, "b"], "bob": ["a", "b", None]}
    table = pa.table({name: encode(pa.array(v)) for name, v in columns.items()})
    vote = VotingCombiner("precomputed", classes=["a", "b"]).fit(table)
    assert vote.member_names_ == ["ann", "bob"]
    assert vote.transform(table).T.tolist() == list(columns.values())


def test_only_a_decision_needs_a_valid_alpha():
    model = VotingCombiner("precomputed", classes=[0, 1]).fit([[0, 1, 1]])
    assert_allclose(
        model.set_params(alpha=-1).predict_proba([[0, 1, 1]]), [[1 / 3, 2 / 3]]
    )
    with pytest.raises(ValueError, match="alpha must be"):
        model.predict([[0, 1, 1]])
