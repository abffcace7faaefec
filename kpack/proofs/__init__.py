"""The two proofs: a rewrite changed only what it should, and two builds are one program."""
