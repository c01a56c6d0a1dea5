"""One row takes a short way through the package, and a preset has few ancestors."""

import sys
from pathlib import Path

import pytest

import skcombine
from tests.pools import each_label_combiner, gappy_votes, noisy_data, pool

PACKAGE = str(Path(skcombine.__file__).parent)


@each_label_combiner
@pytest.mark.parametrize("is_stored", [False, True])
def test_one_row_passes_through_at_most_ten_files(combiner, is_stored):
    X, y = gappy_votes(0, 90, missing=0) if is_stored else noisy_data(90)
    model = combiner("precomputed" if is_stored else pool(), alpha=0.6).fit(X, y)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        model.predict(X[:1])
    finally:
        sys.setprofile(None)
    assert 0 < sum(file.startswith(PACKAGE) for file in files) <= 10


@each_label_combiner
def test_a_preset_has_two_classes_above_it_besides_mixins(combiner):
    ours = [c for c in combiner.__mro__[1:] if c.__module__.startswith("skcombine")]
    names = [kind.__name__ for kind in ours if not kind.__name__.endswith("Mixin")]
    assert names == ["Combiner", "Estimator"]
