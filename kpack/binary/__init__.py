"""ELF and PE files. Nothing above this package knows which of the two it holds."""
