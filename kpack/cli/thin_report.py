"""The lines of `thin`'s report on what was taken out."""

from collections.abc import Iterable, Iterator, Sequence

import kpack
from kpack.cli.terminal import short_table
from kpack.sizes import format_size, some_of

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
            yield f"  wheel:   {before_and_after(result.size, output.size)}"
        yield f"  on disk: {before_and_after(result.installed_before, result.installed_after)}"
    yield from fetch_lines
    if result.runtime:
        yield f"  It needs {result.runtime} or later."
    if result.size_with_compress:
        size = format_size(result.size_with_compress)
        what = "wheel" if output.path.suffix == ".whl" else "file"
        yield f"  With --compress, for ROCm 6.2 and later, the {what} would be about {size}."
    yield from leftover_lines(result.leftovers, verbose)
    if verbose:
        yield f"  Scratch space: {format_size(result.scratch_bytes)}"


def leftover_lines(leftovers: Sequence["kpack.Leftover"], verbose: bool) -> Iterator[str]:
    if not leftovers:
        return
    total = sum(leftover.size for leftover in leftovers)
    yield f"  Still there for other GPUs: {format_size(total)}"
    rows = [
        (
            format_size(leftover.size),
            leftover.path,
            f"{_LEFTOVER_KINDS[leftover.kind]} {some_of(leftover.gpus)}",
        )
        for leftover in leftovers
    ]
    yield from short_table(rows, "><<", verbose, _LEFTOVERS_SHOWN, indent="    ")


def before_and_after(before: int, after: int) -> str:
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
