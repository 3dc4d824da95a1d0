"""The packaged data sets, each cut into tasks."""
