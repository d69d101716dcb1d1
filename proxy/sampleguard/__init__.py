"""A reverse proxy that makes sampling work on local inference servers.

The command line is the public interface. Nothing in this package is a stable Python API.
"""
