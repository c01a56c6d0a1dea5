"""The preset of the plain vote."""

from typing import Any

from numpy.typing import ArrayLike

from skcombine._combiners.base import Alpha, Combiner
from skcombine._members.estimators import Estimators
from skcombine._types import Seed
from skcombine.rules._vote import Vote


class VotingCombiner(Combiner):
    """Combine labels by plurality, majority, unanimity or any share of the vote.

    This is `Combiner` with `rules.Vote`. Nothing is learned, so `weights`,
    `tie_break`, `share_of` and `alpha` can all be changed without a refit. Here
    `alpha` may also be "majority" (more than half) or "unanimity".

    Parameters
    ----------
    weights, tie_break, share_of
        As in `rules.Vote`.
    estimators, early_exit, handle_unknown, on_error
        As in `Combiner`.
    alpha, reject_label, classes, random_state, n_jobs, memory, verbose
        As in `Combiner`.

    Examples
    --------
    >>> from skcombine import VotingCombiner
    >>> votes = [["cat", "cat", "dog"], ["dog", None, "cat"], ["dog", "Dog ", "dog"]]
    >>> vote = VotingCombiner("precomputed", classes=["cat", "dog"]).fit(votes)
    >>> vote.predict(votes).tolist()
    ['cat', 'cat', 'dog']

    The second row is a tie, on which any `alpha` abstains:

    >>> vote.set_params(alpha="majority").predict(votes).tolist()
    ['cat', 'reject', 'dog']
    >>> vote.set_params(alpha="unanimity").predict(votes).tolist()
    ['reject', 'reject', 'dog']
    """

    def __init__(
        self,
        estimators: Estimators,
        *,
        weights: ArrayLike | None = None,
        tie_break: str = "first",
        share_of: str = "all",
        early_exit: bool = False,
        alpha: Alpha = None,
        reject_label: Any = "auto",
        classes: ArrayLike | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        memory: Any = None,
        verbose: bool = False,
        handle_unknown: str = "error",
        on_error: str = "raise",
    ) -> None:
        self.estimators = estimators
        self.weights = weights
        self.tie_break = tie_break
        self.share_of = share_of
        self.early_exit = early_exit
        self.alpha = alpha
        self.reject_label = reject_label
        self.classes = classes
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.verbose = verbose
        self.on_error = on_error
        self.handle_unknown = handle_unknown

    def _new_rule(self) -> Vote:
        return Vote(self.weights, self.tie_break, self.share_of)

    _current_rule = _new_rule
