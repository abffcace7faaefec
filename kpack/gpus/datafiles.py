"""The TOML files that ship beside this module."""

from pathlib import Path


def read_table(name: str) -> str:
    """The text of `name`.toml."""
    return (Path(__file__).parent / f"{name}.toml").read_text(encoding="utf-8")
