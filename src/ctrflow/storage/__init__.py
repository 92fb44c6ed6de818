"""Buckets: a URL that acts as a path, and reading, listing and writing through fsspec."""
