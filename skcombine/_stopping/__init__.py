"""Asking members in turn, and stopping where the answer is certain or very likely."""
