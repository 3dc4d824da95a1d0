"""Any number of labels a row, each with regressions of its own."""
