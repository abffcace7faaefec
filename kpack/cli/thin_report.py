"""The lines of `thin`'s report on what was taken out."""

from collections.abc import Iterable, Iterator, Sequence

import kpack
from kpack.cli.terminal import short_table, table
from kpack.sizes import counted, format_size, some_of

_LEFTOVERS_SHOWN = 5
_LEFTOVER_KINDS = {"library": "code for", "database": "database for", "named": "files named for"}


def file_lines(
    result: "kpack.ThinResult", fetch_lines: Iterable[str], verbose: bool
) -> Iterator[str]:
    (output,) = result.outputs
    if output.role == "copy":
        yield f"{result.source.name} ({format_size(result.size)}): copied unchanged"
    else:
        yield f"{result.source.name}: thinned for {' '.join(output.gpus)}"
        if output.path.suffix == ".whl":
            yield f"  wheel:   {_before_and_after(result.size, output.size)}"
        yield f"  on disk: {_before_and_after(result.installed_before, result.installed_after)}"
    yield from fetch_lines
    if result.runtime:
        yield f"  It needs {result.runtime} or later."
    if result.size_with_compress:
        size = format_size(result.size_with_compress)
        what = "wheel" if output.path.suffix == ".whl" else "file"
        yield f"  With --compress, for ROCm 6.2 and later, the {what} would be about {size}."
    yield from _leftover_lines(result.leftovers, verbose)
    if verbose:
        yield f"  Scratch space: {format_size(result.scratch_bytes)}"


def in_place_lines(
    result: "kpack.EnvironmentResult | kpack.TreeResult", verbose: bool
) -> Iterator[str]:
    if isinstance(result, kpack.TreeResult):
        saved = result.saved_bytes
        yield from _tree_lines(result, verbose)
    else:
        saved = sum(package.saved_bytes for package in result.packages)
        yield from _package_lines(result.packages)
    yield from _leftover_lines(result.leftovers, verbose)
    if result.verified:
        yield "Verified: each new file gives each kept GPU the code objects that the old one did."
        yield from (f"  But {notice.message}" for notice in result.notices if notice.serious)
    if result.dry_run:
        yield f"Dry run: would save {format_size(saved)}; nothing was changed."
    else:
        yield f"Saved {format_size(saved)}."
    if result.linked_bytes:
        size = format_size(result.linked_bytes)
        yield f"Other places, such as uv's or conda's cache, keep {size} of the old files."
    if result.saving_with_compress:
        size = format_size(result.saving_with_compress)
        yield f"With --compress, for ROCm 6.2 and later, about {size} more would be saved."
    yield from last_lines([result])


def _package_lines(packages: Sequence["kpack.Saving"]) -> list[str]:
    if not packages:
        return ["No installed package has GPU code."]
    rows = [["package", "version", "GPU files", "after", "saving", "GPUs"]]
    for package in packages:
        before, saved = package.size_before, package.saved_bytes
        sizes = map(format_size, (before, before - saved, saved))
        rows.append([package.package, package.version, *sizes, " ".join(package.gpus)])
    return table(rows, "<<>>><", indent="")


def _tree_lines(result: "kpack.TreeResult", verbose: bool) -> Iterator[str]:
    if not result.gpus:
        yield f"{result.tree} has no GPU code that kpack can take out."
        return
    sizes = _before_and_after(result.size_before, result.size_before - result.saved_bytes)
    yield f"{result.tree}: thinned for {' '.join(result.gpus)}"
    yield f"  {counted(len(result.rewritten), 'file')} rewritten, {len(result.removed):,} removed"
    yield f"  GPU files on disk: {sizes}"
    if verbose:
        yield from (f"  rewritten: {name}" for name in result.rewritten)
        yield from (f"  removed: {name}" for name in result.removed)


def _leftover_lines(leftovers: Sequence["kpack.Leftover"], verbose: bool) -> Iterator[str]:
    if not leftovers:
        return
    total = sum(leftover.size for leftover in leftovers)
    yield f"  Still there for other GPUs: {format_size(total)}"
    rows = []
    for leftover in leftovers:
        what = f"{_LEFTOVER_KINDS[leftover.kind]} {some_of(leftover.gpus)}"
        rows.append((format_size(leftover.size), leftover.path, what))
    yield from short_table(rows, "><<", verbose, _LEFTOVERS_SHOWN, indent="    ")


def _before_and_after(before: int, after: int) -> str:
    return f"{format_size(before)} -> {format_size(after)}"


def last_lines(
    results: Sequence["kpack.ThinResult | kpack.EnvironmentResult | kpack.TreeResult"],
) -> Iterator[str]:
    """Say which override to set or, if none is needed, what its code costs."""
    gpus_by_value: dict[str, dict[str, None]] = {}
    for result in results:
        for gpu, value in result.overrides.items():
            gpus_by_value.setdefault(value, {})[gpu] = None
    for value, gpus in gpus_by_value.items():
        yield f"On {', '.join(gpus)}, some libraries run only with this variable set:"
        yield f"  HSA_OVERRIDE_GFX_VERSION={value}"
    saving = sum(result.saving_with_exact for result in results)
    if saving and not gpus_by_value:
        yield "The code for the usual HSA_OVERRIDE_GFX_VERSION was kept too."
        yield f"If you never set that, --exact would save about {format_size(saving)} more on disk."
