"""Warn where the HIP runtime may not read compressed bundles."""

import re
from collections.abc import Iterable

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import linked_major, linked_runtime
from kpack.diagnostics.notices import Notice, notice

FIRST_WITH_COMPRESSION = "ROCm 6.2"
_FIRST_MAJOR_WITH_COMPRESSION = 6
_SIX_WITHOUT_COMPRESSION = re.compile(r"\.so\.6\.[01](?:\.\d+)*$")


def compression_warnings(name: str, binary: FatBinary, shipped: Iterable[str]) -> list[Notice]:
    """Warn if the runtime that the binary `name` links may not read compressed bundles.

    `shipped` has the file names of the runtimes that come with the binary.
    """
    runtime, major = linked_runtime(binary.image), linked_major(binary.image)
    if major is None or major > _FIRST_MAJOR_WITH_COMPRESSION:
        return []
    need = f"compressed bundles need {FIRST_WITH_COMPRESSION} or later"
    # In a ROCm install, the runtime's own file name has the minor version too.
    too_old = next(filter(_SIX_WITHOUT_COMPRESSION.search, shipped), None)
    if major == _FIRST_MAJOR_WITH_COMPRESSION and too_old:
        runtime = too_old
    elif major == _FIRST_MAJOR_WITH_COMPRESSION:
        message = f"{name} links {runtime}, which ROCm 6.0 and 6.1 have too, but {need}"
        return [notice("needs-rocm-6.2", message)]
    message = f"{name} links {runtime}, but {need}, so it will not run; leave out --compress"
    return [notice("old-runtime", message)]
