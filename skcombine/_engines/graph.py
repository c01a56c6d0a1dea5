"""What a rule's arithmetic needs to write itself as ONNX operators."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from skcombine._types import Array, Floats

#: How far single precision moves a forest's probability, as a share of it. Without
#: this slack, a support that is exactly alpha, or exactly tied, would fall either way.
ROUNDING = 2e-6


class GraphSupport(NamedTuple):
    """The (rows, classes) support in a graph, all zero on a row with no vote."""

    values: str
    rounding: float = 0.0  # how far off it may be, as a share of itself
    preference: str | Floats | None = None  # positive; the highest wins a tie


class Operators(ABC):
    """Adds to a graph, whose values go by their names."""

    @abstractmethod
    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator, on values of the graph or on numbers."""

    @abstractmethod
    def cast(self, value: str, dtype: type = np.float64) -> str:
        """Change a value's type, by default to double precision."""

    def one_hot(self, votes: str, codes: Array) -> str:
        """Mark which of the codes each of the (members, rows) votes is."""
        return self.cast(self.op("Equal", self.op("Unsqueeze", votes, [2]), codes))

    def weighted_sum(self, by_member: str, weights: Floats) -> str:
        """Add up the members, each with one weight or with one for each class."""
        weighted = self.op("Mul", by_member, weights.reshape(len(weights), 1, -1))
        return self.op("ReduceSum", weighted, [0], keepdims=0)

    def summing_to_one(self, scores: str) -> str:
        """Scale each row of (rows, classes) scores."""
        return self.op("Div", scores, self.op("ReduceSum", scores, [1]))
