"""The vote on questions that each have answers of their own."""
