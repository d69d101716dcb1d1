"""A reverse proxy that makes sampling work on local inference servers."""
