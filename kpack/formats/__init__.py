"""Byte formats: offload bundles, kernel packs, markers and the manifest."""
