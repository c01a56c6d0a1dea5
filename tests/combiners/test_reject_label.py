import numpy as np
import pytest

from skcombine import VotingCombiner
from skcombine.metrics import coverage_score
from tests.pools import each_label_combiner

pytestmark = pytest.mark.filterwarnings("ignore:There is no usable vote")


@each_label_combiner
@pytest.mark.parametrize(
    ("classes", "given", "expected"),
    [
        (np.array(["no", "ok"]), "auto", "reject"),
        (np.array(["no", "ok"]), "none", "none"),
        (np.array(["no", "ok"], dtype=object), np.str_("none"), "none"),
        (np.array(["reject", "reject_"]), "auto", "reject__"),
        (np.array([False, True]), "auto", -1),
        (np.array([0, 255], np.uint8), "auto", -1),
        (np.array([0, 1], np.uint8), 256, 256),
        (np.array([5, 2**64 - 1], np.uint64), "auto", -1),
        (np.array([-1, 1]), "auto", -2),
        (np.array([-128, -1], np.int8), "auto", -129),
        (np.array([-(2**63), -1]), "auto", -(2**63) - 1),
        (np.array([-(2**24), -1], np.float32), "auto", -(2**24) - 1),
        (np.array([0, 1]), 0.5, 0.5),
        (np.array([0, 2**53 + 1]), 0.5, 0.5),
    ],
)
def test_the_label_is_never_cut_or_cast(combiner, classes, given, expected):
    y = np.repeat(classes, 10)
    model = combiner("precomputed", alpha=0.6, reject_label=given).fit(y[:, None], y)
    first, second = classes.tolist()
    assert model.reject_label_ == expected
    assert model.predict([[first], [second], [None]]).tolist() == [
        first,
        second,
        expected,
    ]
    assert model.set_params(alpha=None).predict(y[:, None]).dtype == classes.dtype


def test_nan_can_be_the_label():
    vote = VotingCombiner("precomputed", alpha=1, reject_label=np.nan, classes=[0, 1])
    answers = vote.fit([[0, 1]]).predict([[0, 1], [1, 1]])
    np.testing.assert_array_equal(answers, [np.nan, 1])
    assert coverage_score([0, 1], answers, reject_label=np.nan) == 0.5


@pytest.mark.parametrize(
    ("classes", "label"),
    [
        ([0, 1], 1),
        ([0, 1], 1.0),
        ([0, 1], "no"),
        (["a"], -1),
        (["a"], "a"),
        ([0], None),
    ],
)
def test_a_label_that_is_a_class_or_of_another_kind(classes, label):
    with pytest.raises(ValueError, match=f"reject_label must be .* got {label!r}"):
        VotingCombiner("precomputed", classes=classes, reject_label=label).fit(
            [classes]
        )


def test_an_abstention_is_not_right_even_if_y_holds_the_label():
    vote = VotingCombiner("precomputed", alpha=1, classes=[0, 1], reject_label=9)
    vote.fit([[0, 1]])
    assert vote.score([[0, 1], [1, 1]], [9, 1], sample_weight=[3, 1]) == 0.25 * 1.75
