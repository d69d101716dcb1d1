"""Evidence, and what it shows. Only hashes of prompts and replies are kept."""
