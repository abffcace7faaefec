"""What the user is told about a binary, whichever plan rewrites it."""

from collections.abc import Iterator

from kpack.binary.fatbin import FatBinary
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel


def unchanged(inventory: Inventory[Wheel]) -> str:
    reason = (
        "none of its device code can be taken out"
        if inventory.binaries
        else "it has no device code"
    )
    return f"the wheel was copied unchanged: {reason}"


def left_whole(name: str, reason: str) -> str:
    return f"{name} was left whole: {reason}"


def rewrite_warnings(name: str, binary: FatBinary) -> Iterator[str]:
    if binary.image.signed:
        yield f"{name}: its Authenticode signature was dropped; sign it again"
    if size := sum(map(len, binary.pinned)):
        yield f"{name}: kept {size:,} bytes of device code that may be used without a wrapper"
