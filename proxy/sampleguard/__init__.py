"""A reverse proxy that makes sampling work on local inference servers.

The names that each package's `__init__` exports are public, and the modules inside are private.
"""
