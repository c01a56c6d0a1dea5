"""Learning the members' weights from rows whose true answer is known."""

from collections.abc import Hashable, Iterable

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from skcombine._free_form.ballots import Ballot
from skcombine._messages import warn
from skcombine._types import Floats, Indices
from skcombine.exceptions import QualityWarning

_PULL_TOGETHER = 1.5  # so that few labels give the plain vote
_USUAL_WEIGHT = 1.5  # over the square root of the number of votes on a row


def learn_weights(
    labelled: Iterable[tuple[list[Ballot], Hashable]], n_members: int
) -> Floats:
    """Fit a softmax over each row's answers, of the summed weights of their voters."""
    cells: list[tuple[float, int, int]] = []
    starts, truths, n_answers = [], [], 0
    for ballots, truth in labelled:
        meanings = dict.fromkeys(b.meaning for b in ballots if b.strength)
        if truth in meanings and len(meanings) > 1:
            place = {meaning: n_answers + i for i, meaning in enumerate(meanings)}
            cells += [
                (b.strength, place[b.meaning], b.member) for b in ballots if b.strength
            ]
            starts.append(n_answers)
            truths.append(place[truth])
            n_answers += len(place)
    if cells:
        strength, answers, members = map(np.array, zip(*cells, strict=True))
        # The unit of the confidences must not decide how much the penalties count.
        entries = strength / strength.mean(), (answers, members)
        votes = sparse.csr_array(entries, shape=(n_answers, n_members))
        usual = _USUAL_WEIGHT / np.sqrt(len(cells) / len(starts))
        if (
            weights := _minimize(votes, np.array(starts), np.array(truths), usual)
        ).any():
            return weights
    reason = (
        "no member gives the true answer more often than a rival"
        if cells
        else "no row of X holds both its true answer and a rival"
    )
    warn(
        f"weights='learned' gives equal weights, since {reason}. Check that y is in "
        "the order of X and is written as the answers are, or label more rows.",
        QualityWarning,
    )
    return np.ones(n_members)


def _minimize(
    votes: sparse.csr_array, starts: Indices, truths: Indices, usual: float
) -> Floats:
    n_answers, n_members = votes.shape
    sizes = np.diff(starts, append=n_answers)

    def loss(weights: Floats) -> tuple[float, Floats]:
        scores = votes @ weights
        log_shares = scores - np.repeat(np.logaddexp.reduceat(scores, starts), sizes)
        residuals = np.exp(log_shares)
        residuals[truths] -= 1
        spread, excess = weights - weights.mean(), weights.mean() / usual - 1
        penalty = _PULL_TOGETHER * spread @ spread + excess**2
        slope = 2 * _PULL_TOGETHER * spread + 2 * excess / (usual * n_members)
        return penalty - log_shares[truths].sum(), votes.T @ residuals + slope

    start, bounds = np.full(n_members, usual), [(0, None)] * n_members
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
