"""`kpack inspect`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import kpack
from kpack.cli.options import (
    AddParser,
    add_resources,
    command,
    resources,
)
from kpack.cli.terminal import bar, progress_bar, report, table, warn
from kpack.sizes import format_size

if TYPE_CHECKING:
    from kpack.commands.inspect import Inspection

_ROWS_SHOWN = 20


def register(add_parser: AddParser) -> None:
    inspect = command(
        add_parser, "inspect", _inspect, "show where the bytes go, by GPU and by library"
    )
    inspect.add_argument("path", metavar="PATH", help="a wheel, a binary, a pack or a folder")
    add_resources(inspect)


def _inspect(options: Namespace) -> int:
    with progress_bar(options) as progress:
        found = kpack.inspect(options.path, progress=progress, **resources(options))
    warn((*found.warnings, *(f"unknown bundle key '{key}'" for key in found.unknown_keys)), options)
    report(found, _describe(found, options.verbose), options)
    return 0


def _describe(found: "Inspection", verbose: bool) -> Iterator[str]:
    thinned = f" for {', '.join(found.thinned_for)}" if found.thinned_for else ""
    yield f"{found.path.name or found.path}: {found.state}{thinned}, {format_size(found.size)}"
    yield from _chart("GPU code by target, unpacked", found.code)
    yield from _chart("Kernel databases by key, unpacked", found.databases)
    libraries = found.libraries if verbose else found.libraries[:_ROWS_SHOWN]
    yield from _chart(
        "GPU code by library, unpacked", {one.name: sum(one.code.values()) for one in libraries}
    )
    if hidden := len(found.libraries) - len(libraries):
        yield f"  and {hidden} more; -v shows them all"
    if lacking := [(one.name, " ".join(one.lacks)) for one in found.libraries if one.lacks]:
        yield from ("", "Libraries that lack a GPU", *table(lacking, "<<"))


def _chart(title: str, sizes: Mapping[str, int]) -> Iterator[str]:
    if sizes:
        largest = max(sizes.values())
        rows = [(name, format_size(count), bar(count, largest)) for name, count in sizes.items()]
        yield from ("", title, *table(rows, "<><"))
