"""Members that are functions of one row, and votes on free-form answers."""
