"""The statistics that every kind of model is fitted with, in NumPy."""
