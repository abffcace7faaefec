"""Limits on input, far above real wheels. They are checked before the memory or time is spent."""

from kpack.errors import KpackError

MIB = 1 << 20
GIB = 1 << 30

MEMBERS = 250_000
NAME_LENGTH = 4096
ZIP_DIRECTORY_BYTES = 64 * MIB
UNPACKED_BYTES = 128 * GIB
METADATA_BYTES = 64 * MIB
HEADER_TABLE_BYTES = 16 * MIB
WRAPPERS = 100_000
BUNDLE_BYTES = 16 * GIB
BUNDLE_WINDOW_BYTES = 2 * GIB
BUNDLE_ENTRIES = 1024
MARKER_BYTES = 64 * 1024
PACK_TOC_BYTES = 64 * MIB
PACK_ENTRIES = 1_000_000
PACK_TARGETS = 1024
REGISTRY_BYTES = MIB
FEATURES = 6

# These two are the limits of AMD's loader.
PACK_KERNEL_BYTES = 4 * GIB
PACK_KERNELS = 1_000_000


def enforce(what: str, amount: int, limit: int) -> None:
    """Raise if `amount` is over `limit`. The message starts with `what`."""
    if amount > limit:
        raise KpackError(f"{what} is {amount:,}, past the limit of {limit:,}")
