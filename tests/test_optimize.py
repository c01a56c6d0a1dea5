"""A fit leaves the process's thread pools alone."""

import sys

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from skcombine import rules
from tests.rules.panels import noisy_scores


@pytest.mark.parametrize("rule", [rules.Auto(), rules.LocalSoftVote()], ids=str)
def test_blas_keeps_its_threads_all_through_a_fit(rule):
    scores, y = noisy_scores(100)
    X = np.random.default_rng(0).normal(size=(100, 9))
    outputs = rules.Outputs(scores, range(scores.shape[2]), X=X)
    blas = ThreadpoolController().select(user_api="blas")
    seen = set()

    def look(*_):
        seen.update(library.num_threads for library in blas.lib_controllers)

    with blas.limit(limits=2):
        sys.setprofile(look)  # at every call and return
        try:
            rule.fit(outputs, y).support(outputs)
        finally:
            sys.setprofile(None)
    assert 1 not in seen
