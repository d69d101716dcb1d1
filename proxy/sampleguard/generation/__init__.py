"""The middleware that a generation passes through. `pipeline.py` has the order."""
