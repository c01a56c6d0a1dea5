"""The members' outputs, and reading them from predictions or from stored tables."""
