"""Take other GPUs' code out of a binary, for `thin` in all its forms."""
