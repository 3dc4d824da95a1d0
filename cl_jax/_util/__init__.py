"""Plumbing that knows nothing of learning: errors, files, progress, compiling."""
