"""Deflate streams, and how to reuse their blocks for an edited file."""
