"""Noticing that a member is down, which voids what a cascade promises."""

import numpy as np
from scipy import stats

from skcombine._messages import listing, warn
from skcombine._outputs.poll import Poll
from skcombine._types import Array
from skcombine.exceptions import MemberWarning

_LEAST_RISE = 0.1  # in the share of the rows asked about that get no output
_LEVEL = 1e-4


def warn_of_outage(usual: Array | None, promise: str, poll: Poll) -> None:
    """Warn of members that raised, or that have far more gaps than in fit.

    ``usual`` holds a poll's ``tallies`` in fit, if they were kept.
    """
    down = list(poll.errors)
    if usual is not None and poll.tallies[1].any():
        asked, gaps = poll.tallies[:, : usual.shape[1]]
        n_before, gaps_before = usual
        rise = gaps / np.maximum(asked, 1) - gaps_before / np.maximum(n_before, 1)
        for m in np.flatnonzero(rise > _LEAST_RISE).tolist():
            table = asked[m] + n_before[m], gaps[m] + gaps_before[m], asked[m]
            if stats.hypergeom.sf(gaps[m] - 1, *table) < _LEVEL:  # Fisher's test
                down.append(poll.panel.names[m])
    if down:
        warn(
            f"The cascade's {promise} does not hold on these rows, since far more "
            f"outputs of {listing(dict.fromkeys(down))} are missing than in fit. "
            "Restore the members that are down, or fit the cascade again on rows "
            "like these.",
            MemberWarning,
        )
