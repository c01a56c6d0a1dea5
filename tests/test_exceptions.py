"""Each kind of warning has its class, so that it can be filtered."""

import numpy as np
import pytest

from skcombine import CertifiedAlphaClassifier, VotingCombiner, exceptions

Y = np.arange(200) % 2
NOISY = np.where(np.arange(200) % 5, Y, 1 - Y)


@pytest.mark.parametrize(
    ("category", "estimator", "columns"),
    [
        ("Input", VotingCombiner("precomputed", classes=[2]), [Y * 0, Y * 0]),
        ("Leak", VotingCombiner("precomputed"), [Y, NOISY]),
        ("Member", VotingCombiner("precomputed"), [NOISY, Y * np.nan]),
        ("Quality", CertifiedAlphaClassifier(VotingCombiner("precomputed")), [NOISY]),
    ],
)
def test_a_warning_has_the_class_of_its_kind(category, estimator, columns):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        estimator.fit(np.column_stack(columns), Y)
    assert {w.category for w in caught} == {getattr(exceptions, f"{category}Warning")}
