"""A release's metadata, switch and grouping, and what a package index accepts."""
