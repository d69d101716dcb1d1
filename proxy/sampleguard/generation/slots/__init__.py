"""Who may have a generation running on the server. `send.py` has the rules."""
