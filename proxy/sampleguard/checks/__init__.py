"""Questions about a model, each answered by test generations. `table.py` lists them."""
