"""The rules by which `changes` explains each byte of a rewritten binary."""
