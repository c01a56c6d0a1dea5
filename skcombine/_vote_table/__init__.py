"""`VoteTable`, and reading the ids of its items and members."""
