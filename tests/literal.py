"""Slow, literal versions of the rules, a row at a time. A missing vote is NaN."""

import math
from fractions import Fraction

import numpy as np


def shares(row, weights, n_classes, share_of="all"):
    cast = [(v, Fraction(w)) for v, w in zip(row, weights, strict=True) if v == v]
    whole = (
        sum(map(Fraction, weights)) if share_of == "all" else sum(w for _, w in cast)
    )
    return [sum(w for v, w in cast if v == k) / (whole or 1) for k in range(n_classes)]


def plain_answer(row, weights, counts, alpha, tie_break, share_of):
    support = shares(row, weights, len(counts), share_of)
    leaders = [k for k, share in enumerate(support) if share == max(support)]
    if alpha is not None:
        is_clear = len(leaders) == 1 and max(support) >= alpha
        return leaders[0] if is_clear else -1
    if max(support) == 0 or tie_break == "prior":
        return max(leaders, key=lambda k: counts[k])
    if tie_break == "member":
        return next(v for v, w in zip(row, weights, strict=True) if w and v in leaders)
    return leaders[0]


def smoothed_accuracy(column, y, n_classes, smoothing):
    right, cast = np.sum(column == y), np.sum(column == column)
    return (right + smoothing / n_classes) / (cast + smoothing)


def weighted_posterior(votes, y, row, prior, smoothing=2.0, chance_correction=True):
    odds, n_classes = list(prior), len(prior)
    for column, vote in zip(votes.T, row, strict=True):
        if vote == vote:
            p = smoothed_accuracy(column, y, n_classes, smoothing)
            odds[int(vote)] *= p / (1 - p) * (n_classes - 1 if chance_correction else 1)
    return np.divide(odds, math.fsum(odds))


def bayes_posterior(votes, y, row, prior, smoothing="auto"):
    c = len(prior)
    factors = [[] for _ in prior]
    for column, vote in zip(votes.T, row, strict=True):
        p = smoothed_accuracy(column, y, c, 2.0)
        for k in range(c) if vote == vote else ():
            count = np.sum((y == k) & (column == vote))
            total = np.sum((y == k) & (column == column))
            if smoothing == "auto":
                model = p if vote == k else (1 - p) / (c - 1)
                factors[k].append((count + 2 * c * model) / (total + 2 * c))
            elif total + smoothing == 0:
                factors[k].append(1 / c)
            else:
                factors[k].append((count + smoothing) / (total + c * smoothing))
    fewest = min(own.count(0) for own in factors)
    odds = [
        share * math.prod(filter(None, own)) * (own.count(0) == fewest)
        for share, own in zip(prior, factors, strict=True)
    ]
    return np.divide(odds, math.fsum(odds))
