"""What voting can and cannot achieve, worked out from the members' accuracies."""

from skcombine.theory._bounds import MajorityBounds, majority_bounds
from skcombine.theory._extremes import (
    ExtremePattern,
    pattern_of_failure,
    pattern_of_success,
)
from skcombine.theory._majority import majority_accuracy, members_needed
from skcombine.theory._patterns import VotePattern, vote_patterns
from skcombine.theory._simulation import SimulatedVotes, simulate_votes
from skcombine.theory._weighted import log_odds_weights, weighted_vote_accuracy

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
