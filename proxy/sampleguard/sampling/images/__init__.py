"""Checks images, for a server that fails on one that it cannot read."""
