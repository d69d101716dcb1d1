"""Experiments on which sampling settings take effect, bare and behind the proxy."""
