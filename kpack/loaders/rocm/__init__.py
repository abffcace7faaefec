"""AMD's loader, which is part of the HIP runtime from ROCm 7.13 on."""

from collections.abc import Mapping

from kpack.binary.fatbin import FatBinary
from kpack.binary.hip_runtime import lacks_pack_loader, linked_major, linked_runtime
from kpack.diagnostics.notices import Notice, notice
from kpack.io.data import Data
from kpack.sizes import some_of

FIRST_WITH_PACKS = "ROCm 7.13"
# A runtime of this major version or a lower one never has the pack loader.
_LAST_MAJOR_WITHOUT_PACKS = 6
_OTHER_WAY = "Split with kpack's own loader, whose output runs on any runtime"


def runtime_warnings(
    binaries: Mapping[str, FatBinary], runtimes: Mapping[str, Data]
) -> list[Notice]:
    """Warn if a runtime that `binaries` link, or one of `runtimes`, cannot read AMD's packs."""
    messages = []
    for name, runtime in runtimes.items():
        if lacks_pack_loader(runtime):
            lack = f"it lacks the pack loader of {FIRST_WITH_PACKS} and later"
            messages.append(f"{name}: {lack}, so no kernel would load")
    linking: dict[str | None, list[str]] = {}
    for name, binary in binaries.items():
        major = linked_major(binary.image)
        if major is not None and major <= _LAST_MAJOR_WITHOUT_PACKS:
            linking.setdefault(linked_runtime(binary.image), []).append(name)
    for linked, names in linking.items():
        outcome = f"so {some_of(names)} will crash at the first launch in AMD's format"
        messages.append(f"{linked} never reads kernel packs, {outcome}")
    return [notice("old-runtime", f"{message}. {_OTHER_WAY}") for message in messages]
