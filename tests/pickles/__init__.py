"""Stored estimators, one folder for each format version, with their answers.

`python -m tests.pickles.record` writes the files that the current format lacks. A
released file never changes.
"""
