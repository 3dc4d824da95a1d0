"""Fits the runtime's `Decision` from rows that were scored as if they had not been taught."""
