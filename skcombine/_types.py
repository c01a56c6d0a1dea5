"""Short names for the types that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

#: Positions in ``classes_``, in the smallest unsigned type that holds them. One past
#: the last class stands for "no class": a missing vote, or an abstention.
Codes: TypeAlias = NDArray[np.unsignedinteger[Any]]

#: Whatever the members accept as X: an array, a frame, a sparse matrix, a list of text.
Data: TypeAlias = Any

Seed: TypeAlias = int | np.random.RandomState | None
