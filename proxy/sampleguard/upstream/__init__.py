"""The connection to the inference server, and what is known of it."""
