"""Warn before `thin` overwrites an output that was thinned for other GPUs."""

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
    advice = "choose another folder"
    try:
        if isinstance(draft.name, str):
            old = _processors(read_binary(path, path.name))
            new = _processors(read_fat_binary(draft.archive, path.name))
        else:
            manifest = open_wheel(path, scratch).manifest
            old = set(manifest.gpus) if manifest and manifest.role == "thinned" else set()
            new, advice = set(draft.gpus), f"{advice}, or pass --local-version"
    except KpackError:
        return []  # A damaged file is no loss.
    if not old or old == new:
        return []
    message = f"{path} is there already, with code for {', '.join(sorted(old))}; {advice}"
    return [notice("other-thinning", message)]


def _processors(binary: FatBinary | None) -> set[str]:
    bundles = binary.bundles.values() if binary else ()
    return {target.processor for bundle in bundles for target in bundle.code_objects}
