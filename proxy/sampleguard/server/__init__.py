"""The HTTP front: the relay, the generation routes, our own routes, metrics and the log."""
