"""Detects sampling faults. Only hashes of prompts and replies are kept."""
