"""Judge from evidence whether a library's HIP runtime reads compressed bundles.

ROCm 6.2 and later do. Their runtime has the same file name as that of 6.0 and 6.1, and PyTorch
gives it a name with no version at all.
"""

import posixpath
import re
from typing import Literal, NamedTuple

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import (
    built_with_rocm,
    linked_runtime,
    runtime_exports,
    runtime_major,
)
from kpack.diagnostics.notices import Notice, notice
from kpack.formats.compressed import WIDELY_READ, ZSTD
from kpack.io.data import Data
from kpack.scan.inventory import Inventory

FIRST_WITH_COMPRESSION = "ROCm 6.2"
_FIRST = (6, 2)
# The loader tells an older runtime by the same function.
_FUNCTION_OF_THE_FIRST = "hipGetFuncBySymbol"
# In a ROCm install, the runtime's own file name has the minor version too.
_MINOR_IN_NAME = re.compile(r"\.so\.6\.(\d{1,3})(?:\.\d+)*$")
# Debian pairs HIP 6 with this decoder, whose cache takes all compressed bundles for the same one.
_FAULTY_DECODER = ("libamd_comgr.so.3.0.0", "libLLVM.so.21.1")


class Support(NamedTuple):
    """What is known of a library's runtime.

    Attributes:
        reads: Whether it reads compressed bundles. `unlikely` means that a ROCm before 6.2 built
            the library, and `unknown` that nothing keeps it from meeting such a runtime.
            `wrongly` means that it may load one bundle in place of another.
        runtime: The file or the linked name that tells, or "" if the library links none.
        can_fall_back: Whether kpack's loader can decompress for an older runtime, as on Linux.
    """

    reads: Literal["yes", "unknown", "unlikely", "no", "wrongly"]
    runtime: str
    can_fall_back: bool

    @property
    def is_safe(self) -> bool:
        """Whether a split compresses the library's packs without being asked to."""
        return self.reads == "yes" or (self.reads == "unknown" and self.can_fall_back)

    @property
    def is_ruled_out(self) -> bool:
        return self.reads in ("no", "wrongly")

    @property
    def may_be_too_old(self) -> bool:
        """Whether compressing would make the library need a newer ROCm than it may have."""
        return self.reads in ("unknown", "unlikely") and bool(self.runtime)


def compression_support(binary: FatBinary, inventory: Inventory[object]) -> Support:
    """Weigh the evidence on the runtime of `binary`, which `inventory` may ship."""
    linked, on_linux = linked_runtime(binary.image) or "", not binary.image.is_windows
    major = runtime_major(linked)
    if (major or 0) > _FIRST[0]:
        return Support("yes", linked, on_linux)
    shipped = {
        name: runtime for name, runtime in inventory.runtimes.items() if _may_be(name, linked)
    }
    for name in shipped:
        beside = (posixpath.join(posixpath.dirname(name), file) for file in _FAULTY_DECODER)
        if all(path in inventory.files for path in beside):
            return Support("wrongly", name, on_linux)
    forms = (bundle.envelope.form for bundle in binary.bundles.values() if bundle.envelope)
    if any(form.method == ZSTD and form.version >= WIDELY_READ.version for form in forms):
        return Support("yes", linked, on_linux)
    answers = {name: _reads(name, runtime) for name, runtime in shipped.items()}
    if too_old := [name for name, answer in answers.items() if answer is False]:
        return Support("no", too_old[0], on_linux)
    if any(answers.values()):
        return Support("yes", linked, on_linux)
    if major is not None and major < _FIRST[0]:
        return Support("no", linked, on_linux)
    is_early = (built_with_rocm(binary) or _FIRST) < _FIRST
    return Support("unlikely" if is_early else "unknown", linked, on_linux)


def _may_be(path: str, linked: str) -> bool:
    """Whether the shipped file `path` can be the runtime that is linked by the name `linked`."""
    name, wanted = posixpath.basename(path).lower(), posixpath.basename(linked).lower()
    # libamdhip64.so.6.4.0 is linked as libamdhip64.so.6, and PyTorch ships that as libamdhip64.so.
    return f"{name}.".startswith(f"{wanted}.") or wanted.startswith(f"{name}.")


def _reads(path: str, runtime: Data) -> bool | None:
    if minor := _MINOR_IN_NAME.search(path):
        return (_FIRST[0], int(minor[1])) >= _FIRST
    return runtime_exports(runtime, _FUNCTION_OF_THE_FIRST)


def compression_warnings(name: str, support: Support) -> list[Notice]:
    """Warn if the runtime of the binary `name` may not read compressed bundles."""
    need = f"compressed bundles need {FIRST_WITH_COMPRESSION} or later"
    if support.reads == "wrongly":
        need = "the cache of its libamd_comgr takes all compressed bundles for the same one"
    if support.is_ruled_out:
        outcome = "so it will not run; leave out --compress"
        return [notice("old-runtime", f"{name} links {support.runtime}, but {need}, {outcome}")]
    if support.may_be_too_old:
        message = f"{name} links {support.runtime}, which ROCm 6.0 and 6.1 have too, but {need}"
        return [notice("needs-rocm-6.2", message)]
    return []
