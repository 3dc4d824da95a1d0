"""Tables, plots and a page from `results.json` files."""
