"""The passes that turn fat wheels into a release, for `split` and `combine`."""
