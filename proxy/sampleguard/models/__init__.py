"""What is known of each served model, and where each fact came from."""
