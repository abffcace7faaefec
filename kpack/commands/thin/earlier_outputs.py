"""Warn before `thin` overwrites an output that was thinned for other GPUs."""

from contextlib import suppress
from pathlib import Path

from kpack.binary.fatbin import FatBinary, read_fat_binary
from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError
from kpack.io.scratch import Scratch
from kpack.output.writer import Draft
from kpack.scan.files import read_binary
from kpack.wheels.reader import open_wheel


def overwrite_warnings(draft: Draft, path: Path, scratch: Scratch) -> list[Notice]:
    """Warn if the file at `path`, which `draft` will replace, was thinned for other GPUs."""
    if draft.role != "thinned" or not path.is_file():
        return []
    if isinstance(draft.name, str):
        try:
            old = _processors(read_binary(path, path.name))
            new = _processors(read_fat_binary(draft.archive, path.name))
        except KpackError:
            return []  # A damaged file is no loss.
    else:
        old, new = thinned_for(path, scratch), set(draft.gpus)
    return [other_thinning(path, old)] if old and old != new else []


def thinned_for(path: Path, scratch: Scratch) -> set[str]:
    """Return the GPUs that the wheel at `path` was thinned for, if there is such a wheel."""
    with suppress(KpackError):  # A damaged file is no loss.
        manifest = open_wheel(path, scratch).manifest if path.is_file() else None
        if manifest and manifest.role == "thinned":
            return set(manifest.gpus)
    return set()


def other_thinning(path: Path, gpus: set[str]) -> Notice:
    advice = "choose another folder" + (
        ", or pass --local-version" if path.suffix == ".whl" else ""
    )
    message = f"{path} is there already, with code for {', '.join(sorted(gpus))}; {advice}"
    return notice("other-thinning", message)


def _processors(binary: FatBinary | None) -> set[str]:
    bundles = binary.bundles.values() if binary else ()
    return {target.processor for bundle in bundles for target in bundle.code_objects}
