"""From one row's fields, whatever file they came from, to a checked `Record` or `Document`."""
