"""The early exit on scores gives the labels of the whole ensemble."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from skcombine import Combiner, SoftVoteCombiner, rules
from tests.pickles.members import Nearest
from tests.pickles.users_code import ROWS, Y, load

pytestmark = pytest.mark.filterwarnings(
    "ignore::skcombine.exceptions.MemberWarning",
    "ignore::skcombine.exceptions.QualityWarning",
)

N_MEMBERS = 6
WEIGHTS = [3, 1, 0, 2, 1, 1]
COMBINERS = {
    "mean": SoftVoteCombiner([]),
    "weighted mean": SoftVoteCombiner([], weights=WEIGHTS),
    "product": SoftVoteCombiner([], rule="product"),
    "median": SoftVoteCombiner([], rule="median"),
    "learned": SoftVoteCombiner([], rule="learned"),
    "SoftVote": Combiner([], rules.SoftVote("product", WEIGHTS)),
    "LearnedSoftVote": Combiner([], rules.LearnedSoftVote()),
    "GreedySelection": Combiner([], rules.GreedySelection(n_steps=12)),
    "Borda": Combiner([], rules.Borda()),
    "weighted Borda": Combiner([], rules.Borda(WEIGHTS)),
}
NEVER_SETTLE = {how: SoftVoteCombiner([], rule=how) for how in ("min", "max")}


class Lookup:
    """A trained member that looks its scores up by the row numbers in X."""

    classes_ = np.arange(3)

    def __init__(self, scores):
        self.scores, self.rows_asked = scores, []

    def predict_proba(self, X):
        self.rows_asked += X[:, 0].tolist()
        return self.scores[X[:, 0]]


def draw(kind, n_rows=400):
    """Give (rows, members, classes) scores, some sure and some not, and y."""
    random = np.random.default_rng(0)
    y = random.integers(0, 3, n_rows)
    ease = random.choice([0, 2, 12], (n_rows, 1, 1))
    scores = random.gamma(0.7 + ease * np.eye(3)[y, None], size=(n_rows, N_MEMBERS, 3))
    scores /= scores.sum(axis=2, keepdims=True)
    if "ties" in kind:
        scores = random.multinomial(2 if "halves" in kind else 5, scores).astype(float)
        scores /= scores.sum(axis=2, keepdims=True)
    if "gaps" in kind:
        scores[random.random((n_rows, N_MEMBERS)) < 0.3] = np.nan
        scores[-2:] = np.nan
    return scores.astype(np.float32 if "float32" in kind else float), y


def fitted(combiner, scores, y):
    members = [(f"m{m}", Lookup(scores[:, m])) for m in range(N_MEMBERS)]
    X = np.arange(len(y))[:, None]
    return clone(combiner).set_params(estimators=members).fit(X[:200], y[:200]), X


def rows_asked(model, X):
    for member in model.estimators_:
        member.rows_asked.clear()
    model.predict(X)
    return [list(member.rows_asked) for member in model.estimators_]


@pytest.mark.parametrize("name", COMBINERS | NEVER_SETTLE)
@pytest.mark.parametrize(
    "kind", ["plain", "gaps", "ties in halves", "float32", "float32 ties gaps"]
)
def test_the_labels_are_those_of_asking_every_member(name, kind):
    model, X = fitted((COMBINERS | NEVER_SETTLE)[name], *draw(kind))
    reached = np.quantile(model.predict_support(X).max(axis=1), 0.6, method="lower")
    by_class = {0: 0.4, 1: 0.8, 2: np.inf}
    for alpha in None, 0.01, 0.5, float(reached), 1, np.inf, by_class:
        expected = model.set_params(alpha=alpha, early_exit=False).predict(X)
        assert_array_equal(model.set_params(early_exit=True).predict(X), expected)


def test_the_mean_stops_on_just_the_rows_that_the_rest_cannot_change():
    scores, y = draw("plain")
    model, X = fitted(SoftVoteCombiner([], early_exit=True), scores, y)
    assert_array_equal(model.predict(X), scores.mean(axis=1).argmax(axis=1))
    for n_heard, asked in enumerate(rows_asked(model, X)):
        totals = np.sort(scores[:, :n_heard].sum(axis=1), axis=1)
        is_open = totals[:, -1] - totals[:, -2] <= N_MEMBERS - n_heard
        assert asked == np.flatnonzero(is_open).tolist()


@pytest.mark.parametrize("name", COMBINERS)
def test_fewer_rows_are_asked_and_none_twice(name):
    scores, y = draw("ties")
    model, X = fitted(COMBINERS[name], scores, y)
    in_full = rows_asked(model, X)
    early = rows_asked(model.set_params(early_exit=True), X)
    assert sum(map(len, early)) < sum(map(len, in_full))
    assert all(len(rows) == len(set(rows)) for rows in early)


def test_a_stored_member_named_early_exit_still_answers_and_must_be_renamed_to_refit():
    old = load("member-named-early-exit")
    alone = [Nearest(column).fit(ROWS, Y).predict_proba(ROWS) for column in (0, 1)]
    assert_allclose(old.predict_proba(ROWS), np.mean(alone, axis=0))
    with pytest.raises(ValueError, match="name 'early_exit' would confuse"):
        clone(old).fit(ROWS, Y)
