"""Making the next version of a model. `commands` is the way in, and `draft` does the work."""
