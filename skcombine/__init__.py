"""Combine classifiers into one better answer, or an honest "don't know"."""

from skcombine._version import __version__

__all__ = ["__version__"]
