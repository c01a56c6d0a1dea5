"""Stored estimators, one folder for each format version, with their answers.

`python -m tests.pickles.record` writes the folder of a new format. A released folder
never changes.
"""
