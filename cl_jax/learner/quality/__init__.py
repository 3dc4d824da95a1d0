"""Measuring a model, and advice on what to label or to mend."""
