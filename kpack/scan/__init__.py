"""Anything that holds GPU code, read into one `Inventory`. A scan reads, and decides nothing."""
