"""Experiments: from a config to `results.json`, sweeps of them, and reports."""
