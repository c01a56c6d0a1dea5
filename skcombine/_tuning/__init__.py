"""Estimators that choose ``alpha`` for a combiner.

Pickles of format 1 name the modules `tuned` and `certified`, so those files stay put.
"""
