"""Labels come back as they were given, or are refused with a way out."""

import enum

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skcombine import (
    VotingCombiner,
)
from tests.pools import (
    each_combiner,
    pool,
)

pytestmark = pytest.mark.filterwarnings("error")


class Kind(str, enum.Enum):  # noqa: UP042
    HAM = "ham"
    SPAM = "spam"


@each_combiner
@pytest.mark.parametrize("alpha", [None, 0.5])
def test_an_enum_comes_back_as_given(combiner, alpha):
    y = [Kind.HAM] * 15 + [Kind.SPAM] * 15
    model = combiner(pool()[1:], alpha=alpha, classes=Kind).fit(
        np.arange(30)[:, None], y
    )
    ham, spam = model.predict([[0], [29]])
    assert ham is Kind.HAM
    assert spam is Kind.SPAM


@pytest.mark.parametrize("small", [-5, 1])
def test_huge_labels_stay_apart(small):
    y = [small, 2**63 + 1, 2**63 + 3]
    for labels, classes in (y, None), ([small] * 3, y[1:]):
        vote = VotingCombiner("precomputed", classes=classes).fit(
            [[v] for v in y], labels
        )
        assert vote.predict([[v] for v in y]).tolist() == y


@pytest.mark.parametrize(
    ("top", "dtype"), [(2**53, float), (2**24, np.float32), (2**53, object)]
)
def test_a_float_that_may_be_a_rounded_id_is_refused(top, dtype):
    vote = VotingCombiner(
        "precomputed", classes=[top, top + 1], handle_unknown="missing"
    )
    with pytest.raises(ValueError, match="may have rounded"):
        vote.fit(np.array([[float(top + 1)], [np.nan]], dtype))


def test_dates_are_refused_with_a_way_out():
    y = np.array(["2024-01-01", "2025-01-01"], "datetime64[ns]")
    with pytest.raises(ValueError, match=r"dates .* y\.astype\(str\)"):
        VotingCombiner(pool()[2:]).fit([[0], [1]], y)
    vote = VotingCombiner(pool()[2:]).fit([[0], [1]], y.astype(str))
    assert_array_equal(vote.predict([[0], [1]]).astype(y.dtype), y)
