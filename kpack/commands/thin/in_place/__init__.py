"""Thin files where they lie. `--env` and `--tree` differ only in how they make their `Survey`."""
