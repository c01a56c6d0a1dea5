"""One member's fit cannot harm another's."""

import pytest
from numpy.testing import assert_array_equal

from tests.pools import (
    STEPS,
    Spy,
    each_combiner,
)

pytestmark = pytest.mark.filterwarnings("error")

Y = STEPS.ravel()


class Shuffler(Spy):
    def fit(self, X, y, sample_weight=None):
        y[:], sample_weight[:] = y[::-1].copy(), 0
        return super().fit(X, y)


@each_combiner
def test_a_member_that_shuffles_y_harms_no_other(combiner, fits):
    y = Y.copy()
    combiner([("a", Shuffler()), ("b", Spy())]).fit(STEPS, y, sample_weight=Y + 1.0)
    assert_array_equal(y, Y)
    assert_array_equal(fits[1]["y"], Y)
    assert_array_equal(fits[1]["sample_weight"], Y + 1)
