"""The networks that map rows to features."""
