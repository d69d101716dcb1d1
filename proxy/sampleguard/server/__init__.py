"""The HTTP front: the relay, the guarded routes, our own routes, metrics and the log."""
