"""Find what PyPI would refuse, so that an upload does not stop halfway through a release."""

import re
from collections.abc import Iterator

from packaging.version import Version

from kpack.diagnostics.notices import Notice, notice
from kpack.limits import MIB
from kpack.sizes import format_size
from kpack.wheels.metadata import Headers
from kpack.wheels.names import WheelName

FILE_LIMIT = 100_000_000
# PyPI rejects an archive that exceeds both limits as a decompression bomb.
_UNPACKED_BYTES, _UNPACKED_RATIO = 64 * MIB, 50
# A Linux wheel must promise a C library, as manylinux and musllinux do.
_BARE_LINUX = re.compile(r"linux_(?!armv[67]l)\w+")


def file_notices(name: str, size: int, unpacked_size: int) -> Iterator[Notice]:
    """Warn if the wheel `name` exceeds one of PyPI's size limits."""
    if size > FILE_LIMIT:
        limit = f"PyPI's default limit of {format_size(FILE_LIMIT)}"
        yield notice("too-large-for-pypi", f"{name} has {format_size(size)}, past {limit}")
    if unpacked_size > max(_UNPACKED_BYTES, size * _UNPACKED_RATIO):
        message = (
            f"{name} unpacks to {format_size(unpacked_size)}, {unpacked_size // size} times its"
            f" size; past 64 MiB, PyPI refuses more than {_UNPACKED_RATIO} times"
        )
        yield notice("pypi-refuses", message)


def version_notices(host: WheelName) -> Iterator[Notice]:
    if local := Version(host.version).local:
        yield notice("local-version", f"PyPI takes no local version, such as +{local}")


def input_objections(host: WheelName, metadata: Headers) -> Iterator[str]:
    """Yield what PyPI would also refuse in the fat wheel. Not warnings: other indexes take it."""
    for platform in sorted(host.platforms):
        if _BARE_LINUX.fullmatch(platform):
            yield f"PyPI takes no wheel for {platform}: run `auditwheel repair` before the split"
    for _, requirement in metadata.requirements():
        if requirement.url:
            yield f"PyPI takes no requirement by URL, such as that on {requirement.name}"
