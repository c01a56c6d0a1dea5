"""Predicting from the terms of `Auto`, and writing them in ONNX."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress

import numpy as np

from skcombine._engines import terms
from skcombine._engines.engine import rows_in_block
from skcombine._engines.evidence import TableEvidence, WeightEvidence
from skcombine._engines.graph import ROUNDING, GraphSupport, Operators
from skcombine._engines.posterior import SoftmaxEngine
from skcombine._engines.terms import Named, order_shapes, parts_of
from skcombine._messages import listing, warn
from skcombine._outputs.table import OutputTable
from skcombine._types import Array, Floats, Mask

_MANY_VOTES = 20
_ROWS_TO_SAMPLE = 10_000


class TermEngine(SoftmaxEngine):
    """Takes the softmax of a bias plus each kind of term times its coefficients."""

    def __init__(
        self,
        coefficients: Named,
        scales: Named,
        bias: Floats,
        table: OutputTable,
        reads_silence: bool,
    ) -> None:
        self.coefficients, self.scales, self.bias = coefficients, scales, bias
        self.reads_silence, self.is_ordered = reads_silence, "above" in coefficients
        self.holds_votes, self.n_rows = table.holds_votes, len(table)
        width = table.n_classes * (1 if table.holds_votes else len(table.member_names))
        if table.holds_votes and not table.is_sparse:
            width = max(width, len(table.member_names) // 4)
        super().__init__(table.panel, rows_in_block(width))

    def log_scores(self, block: OutputTable) -> Floats:
        has_ranks = "rank" in self.coefficients
        if block.is_sparse or not block.holds_votes or has_ranks:
            scores = self._total(block)
        else:
            scores = self._whole_votes.total(block)
            (rows,) = np.nonzero(block.by_member.max(axis=0) == block.missing)
            if len(rows):
                scores[:, rows] = self._total(block.block(rows))
        scores += self.bias[:, None]
        scores -= scores.max(axis=0)
        return scores

    def warn_of_changes(self, table: OutputTable, is_live: bool) -> None:
        if "rank" in self.coefficients and table.cast_confidence() is None:
            n_lost = table.as_votes().sum_cast(1.0 * self.scales["rank"]).sum()
            if n_lost >= (_MANY_VOTES if is_live else 1):  # a live one may skip a few
                warn(
                    "The rule was fitted on votes with confidences, but these have "
                    "none, so each counts as a middling one. Give them as in fit, in a "
                    "VoteTable or as Answers, or call refit_rule on votes without them."
                )
        has_scales = "rank" in self.coefficients or "offset" in self.scales
        if not has_scales or len(table) < _MANY_VOTES:
            return
        sample = table.block(slice(None, None, 1 + len(table) // _ROWS_TO_SAMPLE))
        for kind, names in self._rescaled_members(sample):
            if names:
                warn(
                    f"The {kind} of {listing(names)} seem to be on another scale than "
                    "in fit, which pushes every row the same way. Give them on the "
                    f"scale of fit, or call refit_rule on such {kind}."
                )

    def _rescaled_members(self, table: OutputTable) -> Iterator[tuple[str, list[str]]]:
        """Check the numbers whose scale only fit shows: confidences and lone scores."""
        scales, names = self.scales, table.member_names
        is_known = scales["n_votes"] >= _MANY_VOTES
        if (
            "rank" in self.coefficients
            and (stated := table.cast_confidence()) is not None
        ):
            members = table.as_votes().triples()[1]
            is_changed = _is_rescaled(scales["quantiles"], members, stated)
            yield (
                "confidences",
                [*compress(names, is_changed & is_known & scales["rank"])],
            )
        if "offset" in scales:
            members = np.repeat(np.arange(len(names)), len(table))
            stated = table.by_member[:, :, 1].ravel()
            is_changed = _is_rescaled(scales["score quantiles"], members, stated)
            is_lone = ~np.isnan(np.array(table.panel.midpoints))
            yield "scores", [*compress(names, is_changed & is_known & is_lone)]

    def _total(self, block: OutputTable) -> Floats:
        parts = parts_of(block, self.scales, self.is_ordered)
        total = np.zeros((self.n_classes, len(block)))
        for name, coefficients in self.coefficients.items():
            total += parts[name].total(coefficients)
        return total

    @cached_property
    def _whole_votes(self) -> TableEvidence | WeightEvidence:
        """All the terms as one lookup, which serves rows of labels with no gap."""
        fitted = self.coefficients
        if "vote table" not in fitted:
            return WeightEvidence(fitted["vote"], self.n_classes)
        tables = fitted["vote table"] + fitted["panel table"] / self.n_members
        for name, shape in {"vote": np.eye(self.n_classes), **self._shapes}.items():
            tables += fitted[name][:, None, None] * shape
        return TableEvidence(np.pad(tables, [(0, 0), (0, 1), (0, 0)]), self.n_rows)

    @property
    def _shapes(self) -> Named:
        return order_shapes(self.n_classes) if self.is_ordered else {}

    def export(self, graph: Operators, by_member: str, has_say: Mask) -> GraphSupport:
        op, fitted = graph.op, self.coefficients
        ballots, is_cast = self._export_ballots(graph, by_member)
        n_cast = op("ReduceSum", is_cast, [0], keepdims=0)
        mean = op(
            "Div", op("ReduceSum", ballots, [0], keepdims=0), op("Max", n_cast, 1.0)
        )
        gaps = op("Mul", op("Sub", 1.0, is_cast), self.scales["share"][:, None, None])
        filled = op("Add", ballots, op("Mul", gaps, mean))
        added = [graph.weighted_sum(filled, fitted["vote"])]
        for name, shape in self._shapes.items():
            added.append(op("MatMul", graph.weighted_sum(filled, fitted[name]), shape))
        if "vote table" in fitted:
            own = op("MatMul", ballots, fitted["vote table"])
            added.append(op("ReduceSum", own, [0], keepdims=0))
            added.append(op("MatMul", mean, fitted["panel table"]))
        added += self._export_scores(graph, by_member)
        support = op("Softmax", op("Sum", *added, self.bias))
        if not self.reads_silence:
            support = op("Mul", support, op("Min", n_cast, 1.0))
        return GraphSupport(support, 0.0 if self.holds_votes else ROUNDING)

    def _export_ballots(self, graph: Operators, by_member: str) -> tuple[str, str]:
        """Mark each member's lone top class, and whether it gave any output."""
        op = graph.op
        if self.holds_votes:
            ballots = graph.one_hot(by_member, np.arange(self.n_classes))
            return ballots, op("ReduceSum", ballots, [2])
        top = op("ReduceMax", by_member, [2])
        least = op("Sub", top, self.scales["tie"][:, None, None])
        tied = graph.cast(op("GreaterOrEqual", by_member, least))
        is_alone = graph.cast(op("Less", op("ReduceSum", tied, [2]), 2.0))
        # Only a label can be missing here, and it is then all zeros.
        has_scores = 1.0 * (self.scales["probability"] | self.scales["score"])
        is_cast = op("Min", op("Max", top, has_scores[:, None, None]), 1.0)
        return op("Mul", tied, is_alone), is_cast

    def _export_scores(self, graph: Operators, scores: str) -> list[str]:
        op, fitted, scales, added = graph.op, self.coefficients, self.scales, []
        if "probability" in fitted:
            owners = scales["probability"]
            logs = op(
                "Log", op("Add", op("Max", scores, 0.0), terms.ADDEND / self.n_classes)
            )
            mean = graph.weighted_sum(scores, owners / owners.sum())
            pooled = op("Log", op("Add", mean, terms.POOL_ADDEND / self.n_classes))
            added += [
                graph.weighted_sum(scores, fitted["probability"]),
                graph.weighted_sum(logs, terms.LOG_SCALE * fitted["log"]),
                op("Mul", pooled, fitted["pool"]),
            ]
        if "score" in fitted:
            mean = op("Div", op("ReduceSum", scores, [2]), float(self.n_classes))
            centred = op("Sub", op("Sub", scores, mean), scales["centre"][:, None])
            z = op("Div", centred, scales["spread"][:, None, None])
            z = op("Min", op("Max", z, -terms.FURTHEST_SCORE), terms.FURTHEST_SCORE)
            added.append(graph.weighted_sum(z, terms.SCORE_SCALE * fitted["score"]))
        return added


def _is_rescaled(quantiles: Floats, members: Array, stated: Floats) -> Mask:
    """Mark the members whose numbers have grown severalfold, or have become shares.

    Other ways to shrink cannot be told from a batch of one class, or of hard rows.
    """

    def count(is_marked: Mask) -> Array:
        return np.bincount(members[is_marked], minlength=len(quantiles))

    n_huge = count(np.abs(stated) > 3 * np.abs(quantiles).max(axis=1)[members])
    has_grown = n_huge >= np.maximum(count(~np.isnan(stated)) / 10, _MANY_VOTES / 4)
    were_shares = np.mean(np.abs(quantiles - 0.5) <= 0.5, axis=1) > 0.5
    are_shares = (count((stated > 0) & (stated < 1)) >= _MANY_VOTES) & (
        count(np.abs(stated - 0.5) > 0.5) == 0
    )
    return has_grown | (are_shares & ~were_shares)
