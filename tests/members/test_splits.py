"""A fold count gives scikit-learn's folds, with one warning for a rare class."""

import warnings

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from skcombine import NaiveBayesCombiner
from tests.pools import Spy


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("is_grouped", [False, True])
def test_the_folds_are_scikit_learns(is_grouped, seed, fits):
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat([0, 1, 2], [22, 4, 34]))
    X = np.arange(60)[:, None]
    groups = np.arange(60) % 29 if is_grouped else None
    splitter = StratifiedGroupKFold() if is_grouped else StratifiedKFold()
    with warnings.catch_warnings(action="ignore"):
        expected = [y[train].tolist() for train, _ in splitter.split(X, y, groups)]
    with pytest.warns(UserWarning, match="The rare classes 1") as caught:
        NaiveBayesCombiner([("spy", Spy())], cv=5).fit(X, y, groups=groups)
    assert len(caught) == 1
    assert [fit["y"].tolist() for fit in fits[1:]] == expected
