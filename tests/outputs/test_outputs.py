"""What a user's rule is given: long or wide, read-only, and safe to keep."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcombine import Combiner, VoteTable, rules
from tests.pickles.users_code import CODES, VOTES, Remembering, Y, load

SCORES = np.random.default_rng(0).dirichlet(np.ones(3), CODES.shape)
SCORES[CODES < 0] = np.nan


class RememberingScores(Remembering):
    level = "probability"

    def support(self, outputs):
        return np.nanmean(outputs.values, axis=1)


def given(rule, X):
    return Combiner("precomputed", rule).fit(X, Y).rule_.outputs_


MAKERS = {
    "by hand": lambda: rules.Outputs(CODES, [0, 1, 2], validated=CODES > -2),
    "dense": lambda: given(Remembering(), VOTES),
    "sparse": lambda: given(Remembering(), VoteTable.from_wide(VOTES)),
    "dense from 0.2": lambda: load("dense").rule_.outputs_,
    "sparse from 0.2": lambda: load("sparse").rule_.outputs_,
    "scores by hand": lambda: rules.Outputs(SCORES, [0, 1, 2]),
    "scores": lambda: given(RememberingScores(), SCORES),
}
each_kind = pytest.mark.parametrize("kind", MAKERS)
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


@each_kind
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_to_long_lists_each_vote_that_was_cast(kind, is_reloaded):
    outputs, is_scores = MAKERS[kind](), "scores" in kind
    if is_reloaded:
        outputs = pickle.loads(pickle.dumps(outputs))
    expected = [
        (row, member, SCORES[row, member].argmax() if is_scores else code)
        for (row, member), code in np.ndenumerate(CODES)
        if code >= 0
    ]
    rows, members, codes = outputs.to_long()
    assert sorted(zip(rows, members, codes, strict=True)) == expected
    assert_array_equal(rows, np.sort(rows))
    assert_array_equal(outputs.values, SCORES if is_scores else CODES)


def test_to_long_without_any_vote():
    parts = rules.Outputs([[-1, -1]], ["a", "b"]).to_long()
    assert [(len(part), part.dtype.kind) for part in parts] == [(0, "i")] * 3


@each_kind
@pytest.mark.parametrize("name", ["values", "classes", "validated"])
def test_the_arrays_are_read_only(kind, name):
    outputs = MAKERS[kind]()
    with pytest.raises(ValueError, match="read-only"):
        getattr(outputs, name)[0] = 0
    with pytest.raises(AttributeError):
        setattr(outputs, name, None)


@each_kind
def test_changing_what_was_handed_out_changes_nothing(kind):
    outputs = MAKERS[kind]()
    before = np.array(outputs.to_long())
    outputs.member_names.clear()
    for part in outputs.to_long():
        part[:] = 0
    assert len(outputs.member_names) == 3
    assert_array_equal(outputs.to_long(), before)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_a_rule_that_kept_its_outputs_in_release_0_2(kind):
    model = load(kind)
    kept = model.rule_.outputs_
    assert isinstance(kept, rules.Outputs)
    assert kept.member_names == ["ann", "bo", "cy"]
    assert kept.classes.tolist() == [0, 1, 2]
    assert kept.X is None
    assert_array_equal(kept.validated, np.ones(CODES.shape, dtype=bool))
    for X in VOTES, VoteTable.from_wide(VOTES):
        assert_array_equal(model.predict(X), Y)


@pytest.mark.parametrize("values", [CODES, SCORES], ids=["labels", "scores"])
def test_the_callers_arrays_stay_their_own(values):
    mine, classes = values.copy(), np.arange(3)
    outputs = rules.Outputs(mine, classes)
    mine[:] = classes[:] = 0
    assert_array_equal(outputs.values, values)
    assert_array_equal(outputs.classes, [0, 1, 2])
