"""Read and rewrite ELF and PE files. Callers need not know which format they have."""
