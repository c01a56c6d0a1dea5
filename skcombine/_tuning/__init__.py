"""Estimators that choose ``alpha`` for a combiner.

A public class's module path is part of the pickle format, so these files stay put.
"""
