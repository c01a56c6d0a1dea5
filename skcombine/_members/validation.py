"""The members' outputs on rows that they were not fitted on, beside the truth."""

from typing import NamedTuple

import numpy as np

from skcombine._members.asking import Answer
from skcombine._members.reader import Reader
from skcombine._members.splits import Split
from skcombine._members.suspicions import (
    warn_of_leaks,
    warn_of_light_weights,
    warn_of_lone_labels,
    warn_of_silence,
)
from skcombine._rules.tables import right_and_wrong
from skcombine._types import Array, Codes, Floats


class Record(NamedTuple):
    """Outputs, with the true class and the weight of their rows."""

    outputs: Array
    truth: Codes
    weight: Floats


class Validation(NamedTuple):
    """Each member's whole record, and all members on the rows that they share.

    The two differ for a trained member, which is judged on every row given to fit.
    """

    records: list[Record]
    shared: Record
    class_counts: Array


def gather(
    reader: Reader,
    outputs: dict[str, Array | list[Answer]],
    splits: list[Split],
    truth: Codes,
    weight: Floats,
) -> Validation:
    """Line up trained members' outputs on all rows with the others' fold answers."""
    tests = [test for _, test in splits] or [np.arange(len(truth))]
    rows, ends = np.concatenate(tests), np.cumsum([len(test) for test in tests])
    shared = Record(reader.blank(len(outputs), len(rows)), truth[rows], weight[rows])
    records, trained = {}, set()
    for (name, given), out in zip(outputs.items(), shared.outputs, strict=True):
        if isinstance(given, list):
            for answer, part in zip(given, np.split(out, ends[:-1]), strict=True):
                reader.read(name, answer, part)
            records[name] = shared._replace(outputs=out)
        else:
            out[:] = given[rows]
            records[name] = Record(given, truth, weight)
            trained.add(name)

    n_classes = len(reader.classes)
    warn_of_light_weights(weight, n_classes)
    if not splits:  # making splits has its own warning
        warn_of_lone_labels(reader.classes, truth)
    warn_of_silence(reader, {name: records[name].outputs for name in records})
    if trained:
        warn_of_leaks(
            {name: _tally(reader, records[name]) for name in records}, trained
        )
    return Validation(
        [*records.values()], shared, np.bincount(truth, weight, n_classes)
    )


def _tally(reader: Reader, record: Record) -> tuple[float, float]:
    votes, is_counted = reader.votes(record.outputs), np.sign(record.weight)
    return right_and_wrong(votes, record.truth, is_counted, len(reader.classes))
