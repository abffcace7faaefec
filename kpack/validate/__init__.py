"""Check inputs and outputs, for `verify`, `--verify` and `doctor`."""
