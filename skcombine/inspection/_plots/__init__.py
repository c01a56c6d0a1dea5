"""The displays, which draw with matplotlib."""
