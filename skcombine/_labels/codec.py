"""Encoding whole arrays of labels as small integers, and decoding them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skcombine._labels.spelling import Spellings
from skcombine._types import Array, Codes

_BLOCK_BYTES = 1 << 19  # a block and its temporaries stay in the processor's cache
_FEW = 256  # up to here, a dictionary beats setting up a table


class Codec:
    """Translates between labels and their positions in ``classes``.

    The two codes after the classes' own are ``missing`` and ``unknown``.
    """

    def __init__(self, classes: Array) -> None:
        self.classes = classes
        self.spellings = Spellings(classes.tolist())
        self.missing = self.spellings.missing
        self.unknown = self.spellings.unknown
        self.dtype = np.min_scalar_type(self.unknown)

    def encode(self, labels: Array, out: Codes | None = None) -> Codes:
        """Encode a vector of labels."""
        if out is None:
            out = np.empty(len(labels), self.dtype)
        if len(labels) <= _FEW or labels.dtype.kind not in "biufUO":
            out[:] = self._encode_singly(labels)
            return out
        first = self._start_of_run(labels.dtype)
        table = None
        step = max(_FEW, _BLOCK_BYTES // max(labels.itemsize, 1))
        for start in range(0, len(labels), step):
            block = np.ascontiguousarray(labels[start : start + step])
            codes = out[start : start + step]
            if first is None or not self._encode_run(block, first, codes):
                table = table or _SeenLabels(labels, self._encode_singly, self.unknown)
                codes[:] = table.encode(block)
        return out

    def decode(self, codes: Codes) -> Array:
        """Decode votes; a missing one is NaN among numbers and None otherwise."""
        if codes.max() < self.missing:
            return self.classes[codes]
        fits_float = self.classes.dtype.kind in "iuf" and (
            np.abs(self.classes.astype(np.float64)).max() < 2**53
        )
        gap = np.array([np.nan if fits_float else None])
        return np.concatenate([self.classes.astype(gap.dtype), gap])[codes]

    def _encode_singly(self, labels: Array) -> Codes:
        votes = labels.tolist()
        try:
            return np.fromiter(map(self.spellings.__getitem__, votes), self.dtype)
        except TypeError:
            return np.fromiter(map(self._code_or_unknown, votes), self.dtype)

    def _code_or_unknown(self, vote: object) -> int:
        try:
            return self.spellings[vote]
        except TypeError:  # a list, or whatever else cannot be looked up
            return self.unknown

    def _start_of_run(self, dtype: np.dtype[Any]) -> int | None:
        """Give the first class, if the classes are consecutive integers of a dtype."""
        if dtype.kind not in "iu" or self.classes.dtype.kind not in "biuf":
            return None
        first, last = int(self.classes[0]), int(self.classes[-1])
        fits = np.iinfo(dtype).min <= first and last <= np.iinfo(dtype).max
        is_run = last - first + 1 == len(self.classes)
        return first if fits and is_run and dtype.isnative else None

    def _encode_run(self, block: Array, first: int, out: Codes) -> bool:
        """Encode by subtraction, unless some value lies outside the run."""
        shifted = block - block.dtype.type(first) if first else block
        # Seen as unsigned, a value below the run is huge: one pass checks both ends.
        out[:] = unsigned = shifted.view(f"u{block.itemsize}")
        return bool(np.maximum.reduce(unsigned) < self.missing)


class _SeenLabels:
    """A hash table from a label's raw bytes to its code, filled as labels appear.

    It serves numbers, fixed-width text and objects (by address) alike. Every hit is
    verified, so a collision costs time and never gives a wrong code.
    """

    def __init__(
        self, labels: Array, encode_singly: Callable[[Array], Codes], n_codes: int
    ) -> None:
        self.encode_singly = encode_singly
        sample = np.ascontiguousarray(labels[:_FEW])
        words = _raw_words(sample)
        bits = min(2 * n_codes.bit_length() + 5, len(labels).bit_length(), 16)
        wide = np.promote_types(words.dtype, np.uint32)
        self.shift = wide.type(8 * wide.itemsize - bits)
        self.multipliers = np.random.default_rng(0).integers(
            np.iinfo(wide).max, size=words.shape[1], dtype=wide
        ) | wide.type(1)
        # Every slot starts out holding the first label, so none is ever "empty".
        self.words = np.repeat(words[:1], 1 << bits, axis=0)
        self.codes = np.repeat(encode_singly(sample[:1]), 1 << bits)
        self.encode(sample)

    def encode(self, block: Array) -> Codes:
        words = _raw_words(block)
        if words.shape[1] == 1:
            hashes = words[:, 0] * self.multipliers
        else:
            hashes = words @ self.multipliers
        hashes >>= self.shift
        slots = hashes.astype(np.intp)
        codes = self.codes.take(slots)
        differs = self.words.take(slots, axis=0) != words
        if differs.any():
            new = np.flatnonzero(differs.any(axis=1))
            codes[new] = self.encode_singly(block[new])
            self.words[slots[new]] = words[new]
            self.codes[slots[new]] = codes[new]
        return codes


def _raw_words(block: Array) -> Array:
    """View each label's bytes as a row of unsigned integers."""
    size = np.gcd(block.itemsize, 8)
    raw = block.tobytes() if block.dtype == object else block.data
    return np.frombuffer(raw, f"u{size}").reshape(len(block), -1)
