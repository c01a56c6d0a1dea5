"""An estimator pickled by any release loads whole, and predicts the same."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from skcombine import CertifiedAlphaClassifier, VotingCombiner, rules
from skcombine._core.label_encoded import LabelEncodedStep
from tests.pickles import record
from tests.pools import (
    PUBLIC_ESTIMATORS,
    PUBLIC_RULES,
    each_label_combiner,
    gappy_votes,
)

FOLDER = Path(record.__file__).parent
STORED = sorted(FOLDER.glob("format_*/*.pickle"))
STORED_TYPES = {*PUBLIC_ESTIMATORS, LabelEncodedStep}


def load(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("path", STORED, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_stored_estimator_answers_as_it_did(path):
    estimator, scorer = load(path)
    expected = json.loads(path.with_suffix(".json").read_text())
    X, y = np.array(expected.pop("X")), expected.pop("y")
    found = record.answers(estimator, scorer, X, y)
    assert found.pop("predict") == expected.pop("predict")
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-12)
    assert clone(estimator).get_params().keys() == estimator.get_params().keys()


def test_the_current_format_is_stored_for_every_estimator():
    folder = FOLDER / f"format_{record.FORMAT}"
    kinds = set()
    for name, fresh, _, _ in record.cases():
        stored, _ = load(folder / f"{name}.pickle")
        assert vars(stored).keys() == vars(fresh).keys(), "raise the format version"
        kinds.add(type(stored))
    assert kinds == STORED_TYPES


def test_fitted_state_holds_no_private_class_but_the_listed_one():
    named = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            found = super().find_class(module, name)
            if not module.startswith(("numpy", "tests.")):
                named.add(found)
            return found

    for _, estimator, _, _ in record.cases():
        Watcher(io.BytesIO(pickle.dumps(estimator))).load()
    assert named - set(PUBLIC_RULES) == STORED_TYPES
    assert named >= set(PUBLIC_RULES)
    modules = {found.__module__ for found in named - {LabelEncodedStep}}
    assert modules == {"skcombine", "skcombine.rules"}


def test_a_newer_format_is_a_clear_error():
    class FromTheFuture:
        def __reduce__(self):
            state = VotingCombiner([]).__getstate__() | {"_format_version": 999}
            return VotingCombiner, ([],), state

    with pytest.raises(ValueError, match=r"format version 999, .* Upgrade skcombine"):
        pickle.loads(pickle.dumps(FromTheFuture()))


@each_label_combiner
@pytest.mark.filterwarnings("ignore:No alpha can be certified")
@pytest.mark.parametrize("wrap", [lambda combiner: combiner, CertifiedAlphaClassifier])
def test_a_pickle_does_not_grow_with_the_rows(combiner, wrap):
    small, large = (
        len(pickle.dumps(wrap(combiner("precomputed")).fit(*gappy_votes(0, n_rows))))
        for n_rows in (100, 10_000)
    )
    assert large == small


def test_only_a_subclass_keeps_the_seed_of_an_old_dawid_skene():
    class Seeded(rules.DawidSkene):
        def __init__(self, random_state=None):
            super().__init__()
            self.random_state = random_state

    old = rules.DawidSkene().__getstate__() | {"random_state": 7, "_format_version": 3}
    own, built_in = Seeded(), rules.DawidSkene()
    own.__setstate__(old)
    built_in.__setstate__(old)
    assert clone(own).random_state == 7
    assert not hasattr(built_in, "random_state")
