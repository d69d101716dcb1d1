"""What an operator sees: the log, the metrics, the status and its page."""
