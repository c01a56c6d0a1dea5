"""Rules from older pickles have today's arguments, and no others."""

import pickle
from pathlib import Path

import pytest
from sklearn.exceptions import NotFittedError

from skcombine import rules

FOLDER = Path(__file__).parents[1] / "pickles"


def load(version, name):
    return pickle.loads((FOLDER / f"format_{version}/{name}.pickle").read_bytes())[0]


@pytest.mark.parametrize("version", [2, 3])
def test_dawid_skene_loses_its_seed(version):
    combiner = load(version, "crowd")
    assert not hasattr(combiner.rule, "random_state")
    assert not hasattr(combiner.rule_, "random_state")


@pytest.mark.parametrize("version", [2, 3])
def test_stack_gains_its_level_and_an_unfitted_one_stays_so(version):
    combiner = load(version, "stack")
    assert combiner.rule.level == combiner.rule_.level == "probability"
    with pytest.raises(NotFittedError):
        combiner.rule.support(rules.Outputs([[[0.5, 0.5]]], [0, 1]))
