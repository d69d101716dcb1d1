"""Fits a conversation to the model's chat template."""
