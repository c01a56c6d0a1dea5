"""The results that an earlier release stored open whole."""

import pickle
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_equal

FOLDER = Path(__file__).parents[1] / "pickles" / "release_0.3"
FRESH = runpy.run_path(str(FOLDER / "record_theory.py"))["results"]()


@pytest.mark.parametrize("name", FRESH)
def test_a_stored_result_equals_a_fresh_one(name):
    stored = pickle.loads((FOLDER / "theory.pickle").read_bytes())[name]
    assert type(stored) is type(FRESH[name])
    for field, value in FRESH[name]._asdict().items():
        if isinstance(value, dict):
            assert_equal(getattr(stored, field), value)
        else:
            assert getattr(stored, field) == pytest.approx(value, rel=1e-12)
