"""64-bit little-endian ELF files: libraries and programs for Linux."""
