"""Arithmetic on arrays, with no estimator in sight.

Votes are (members, rows) codes and probabilities (members, rows, classes). Scores and
supports are (classes, rows), so that each reduction runs along a long, contiguous axis.
"""
