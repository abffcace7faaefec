"""Bytes that are read on demand, scratch space, buffers, threads and locks."""
