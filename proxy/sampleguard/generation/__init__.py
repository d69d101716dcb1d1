"""The wrappers around one seam, and their order: see `Guard.generate`."""
