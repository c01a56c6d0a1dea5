"""Checking, adapting, fitting, cross-validating and asking the members."""
