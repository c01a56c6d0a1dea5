"""Labels on the way in and on the way out; in between there are only codes."""
