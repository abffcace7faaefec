"""Bytes that are read on demand, from a disk or a server; scratch space, threads and locks."""
