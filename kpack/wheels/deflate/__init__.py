"""Deflate streams, whose blocks an edited file can keep."""
