"""The arithmetic that several rules share: running in blocks, adding and pooling."""
