"""The three plans. Each has a pure `plan`, which refuses what it must, and a `write`."""
