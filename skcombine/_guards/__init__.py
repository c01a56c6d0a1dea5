"""Checks that warn when a fit or an answer is probably not what it seems."""
