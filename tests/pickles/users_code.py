"""What a user of release 0.2 could pickle. The pickles name this file, so it stays put.

They were written by `record()`, with release 0.2.0 as the installed skcombine.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from skcombine import Combiner, SoftVoteCombiner, VoteTable, rules
from tests.pickles.members import Nearest

FOLDER = Path(__file__).with_name("release_0.2")

Y = np.array([0, 1, 2, 2, 1, 0])
CODES = np.array([[0, 0, -1], [1, -1, 2], [-1, 2, 2], [2, 1, 2], [1, 1, 0], [0, -1, 1]])
VOTES = pd.DataFrame(np.where(CODES < 0, np.nan, CODES), columns=["ann", "bo", "cy"])
ROWS = Y[:, None] + np.linspace(-0.4, 0.4, 12).reshape(6, 2)


class Remembering(rules.Rule):
    """Keeps its outputs, and answers as the row of them that agrees most."""

    def fit(self, outputs, y, sample_weight=None):
        self.outputs_, self.y_ = outputs, y
        return self

    def support(self, outputs):
        agreement = (outputs.values[:, None] == self.outputs_.values).sum(axis=2)
        return np.eye(outputs.n_classes)[self.y_[agreement.argmax(axis=1)]]


def record():
    members = [("early_exit", Nearest(0)), ("other", Nearest(1))]
    models = {
        "dense": Combiner("precomputed", Remembering()).fit(VOTES, Y),
        "sparse": Combiner("precomputed", Remembering()).fit(
            VoteTable.from_wide(VOTES), Y
        ),
        "member-named-early-exit": SoftVoteCombiner(members).fit(ROWS, Y),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, model in models.items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
