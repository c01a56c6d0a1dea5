"""Results that earlier releases pickled still open, print and plot."""

import pickle
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "pickles"
STORED = {
    f"{path.parent.name}/{name}": stored
    for path in sorted(FOLDER.glob("release_*/inspection.pickles"))
    for name, stored in pickle.loads(path.read_bytes()).items()
}


def values_of(result):
    if hasattr(result, "to_dict"):
        assert "=====" in str(result)
        assert "<table" in result._repr_html_()
        return result.to_dict()
    if hasattr(result, "plot"):
        return [line.get_xydata().tolist() for line in result.plot().ax_.lines]
    if hasattr(result, "_asdict"):
        return result._asdict()
    return result.tolist() if isinstance(result, np.ndarray) else result


@pytest.mark.parametrize("name", STORED)
def test_a_stored_result_has_its_values_and_can_be_stored_again(name):
    data, expected = STORED[name]
    for result in pickle.loads(data), pickle.loads(pickle.dumps(pickle.loads(data))):
        found = values_of(result)
        if isinstance(expected, dict):  # a later release may add keys
            found = {key: found[key] for key in expected}
        np.testing.assert_equal(found, expected)
