"""Reading what members said, and the ids of stored votes."""
