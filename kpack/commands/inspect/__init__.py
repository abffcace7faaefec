"""`inspect`: show what takes up the space in a wheel, a folder or a file."""

from dataclasses import replace
from pathlib import Path

from kpack.binary.other_code import OtherGpuCode
from kpack.commands.inspect.download import break_down, code_shares
from kpack.commands.inspect.estimate import estimate
from kpack.commands.inspect.examine import passed_over_if_unreadable
from kpack.commands.inspect.folder import read_file, read_folder
from kpack.commands.inspect.results import Download, Estimate, Inspection, Library
from kpack.commands.inspect.tally import Tally
from kpack.commands.inspect.wheel import read_wheel
from kpack.errors import os_errors_explained
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources
from kpack.results import Progress, StrPath
from kpack.wheels.paths import as_path
from kpack.wheels.reader import open_wheel

__all__ = ["Download", "Estimate", "Inspection", "Library", "OtherGpuCode", "inspect"]


@os_errors_explained()
def inspect(
    path: StrPath,
    *,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
) -> Inspection:
    """Find the GPU code in `path`, and count its bytes by GPU and by library.

    Args:
        path: A wheel, a binary, a pack, or a folder with any of them at any depth.
        registry: Registry files that add GPUs or database rules to the built-in ones.
        jobs: The most threads to use. By default, one for each core.
        tmp_dir: The folder for scratch files. By default, the system's.
        progress: Called with the current step's name, its bytes done and its total bytes.
    """
    path = as_path(path)
    tally, resources = Tally(load_registry(registry)), Resources(jobs, tmp_dir, progress)
    if path.is_dir():
        return _inspect_folder(path, tally, resources)
    if path.suffix == ".whl" and path.is_file():
        return _inspect_wheel(path, tally, resources)
    tally.add(read_file(path, tally.registry))
    return tally.result(path, path.stat().st_size)


def _inspect_wheel(path: Path, tally: Tally, resources: Resources) -> Inspection:
    with resources.session() as session:
        wheel = open_wheel(path, session.scratch)
        contents = read_wheel(wheel, tally.registry, session)
        tally.add(contents)
        found = tally.result(path, wheel.size)
        # A member has no CRC if it uses bzip2 or LZMA, which package indexes refuse.
        if any(member.crc is None for member in wheel.members.values()):
            return found
        shares = code_shares(contents)
        estimates, compressed = estimate(contents, shares, session)
    download = break_down(contents, shares)
    return replace(found, download=download, estimates=estimates, size_with_compress=compressed)


def _inspect_folder(folder: Path, tally: Tally, resources: Resources) -> Inspection:
    with resources.workers() as workers:
        contents = read_folder(folder, tally.registry, workers)
    tally.add(contents)
    for name in contents.sizes:
        if name.endswith(".whl"):
            # A session for each wheel frees its scratch space before the next is read.
            with resources.session() as session, passed_over_if_unreadable(tally.unread):
                wheel = open_wheel(folder / name, session.scratch)
                tally.add(read_wheel(wheel, tally.registry, session))
    return tally.result(folder, sum(contents.sizes.values()))
