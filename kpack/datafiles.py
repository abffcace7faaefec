"""The TOML files that ship in `kpack/tables`."""

from pathlib import Path


def read_table(name: str) -> str:
    return (Path(__file__).parent / "tables" / f"{name}.toml").read_text(encoding="utf-8")
