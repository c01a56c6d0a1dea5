"""The combiners: thin, one a file, over one base.

A public class's module path is part of the pickle format, so these files stay put.
"""
