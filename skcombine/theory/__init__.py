"""What voting can and cannot achieve, worked out from the members' accuracies."""

from skcombine.theory._bounds import (
    ExtremePattern,
    MajorityBounds,
    majority_bounds,
    pattern_of_failure,
    pattern_of_success,
)
from skcombine.theory._majority import (
    log_odds_weights,
    majority_accuracy,
    members_needed,
    weighted_vote_accuracy,
)
from skcombine.theory._patterns import VotePattern, vote_patterns
from skcombine.theory._simulation import SimulatedVotes, simulate_votes

__all__ = [
    "ExtremePattern",
    "MajorityBounds",
    "SimulatedVotes",
    "VotePattern",
    "log_odds_weights",
    "majority_accuracy",
    "majority_bounds",
    "members_needed",
    "pattern_of_failure",
    "pattern_of_success",
    "simulate_votes",
    "vote_patterns",
    "weighted_vote_accuracy",
]
