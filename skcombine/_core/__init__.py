"""`Combiner`: asking, fitting and validating its members, and learning its rule."""
