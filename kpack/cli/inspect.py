"""`kpack inspect`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import kpack
from kpack.cli.options import AddParser, add_resources, call_with_flags, command
from kpack.cli.terminal import bar, report, short_table, table, warn
from kpack.diagnostics.notices import messages
from kpack.sizes import counted, format_size

if TYPE_CHECKING:
    from kpack.commands.inspect import Download, Inspection, Library, OtherGpuCode

_FILES_SHOWN = 6
_HASH_DIGITS_SHOWN = 12
_KINDS = {
    "code object": "loose files",
    "bundle": "loose bundles",
    "embedded": "embedded in binaries",
    "archive": "in archives",
    "pack": "packs that no library reads",
}


def register(add_parser: AddParser) -> None:
    inspect = command(
        add_parser, "inspect", _inspect, "show where the bytes go, and what a split would save"
    )
    inspect.add_argument("path", metavar="PATH", help="a wheel, a binary, a pack or a folder")
    add_resources(inspect)


def _inspect(options: Namespace) -> int:
    found = call_with_flags(kpack.inspect, options)
    warn(messages(found.notices), options)
    warn([f"unknown bundle key '{key}'" for key in found.unknown_keys], options)
    report(found, _describe(found, options.verbose), options)
    return 0


def _describe(found: "Inspection", verbose: bool) -> Iterator[str]:
    state: str = found.state
    if found.state == "unknown":
        state = "no GPU code in the files that were read, but see the warnings"
    if found.thinned_for:
        state += " for " if found.state == "thinned" else ", in part thinned for "
        state += ", ".join(found.thinned_for)
    yield f"{found.path.name or found.path}: {state}, {format_size(found.size)}"
    if found.download:
        yield from _download(found.download, found.size)
    yield from _estimates(found)
    yield from _chart("GPU code by target, unpacked", found.code)
    yield from _chart("Kernel databases by key, unpacked", found.databases)
    yield from _libraries(found.libraries, verbose)
    yield from _gaps(found.libraries, verbose)
    yield from _other_code(found.other_code, verbose)


def _download(download: "Download", size: int) -> Iterator[str]:
    parts = {"host code": download.host_code}
    for processor, count in download.code.items():
        parts[f"{processor} code"] = count
    for key, count in download.databases.items():
        parts[f"{key} databases"] = count
    parts["other GPU code"] = download.other_code
    parts["everything else"] = download.rest
    rows = []
    for name, count in parts.items():
        if count:
            rows.append((name, format_size(count), _percent(count, size), bar(count, size)))
    yield from _section("Where the download goes", table(rows, "<>><"))


def _estimates(found: "Inspection") -> Iterator[str]:
    if not found.estimates:
        return

    def cell(size: int) -> str:
        return f"{format_size(size)} {_percent(size, found.size):>4}"

    rows = [("", "split", "split --by target", "thin")]
    for estimate in found.estimates:
        rows.append(
            (estimate.gpu, cell(estimate.default), cell(estimate.split), cell(estimate.thin))
        )
    title = f"Estimated download for each GPU, in place of {format_size(found.size)}"
    yield from _section(title, table(rows, "<>>>"))
    if found.size_with_compress:
        size = cell(found.size_with_compress)
        yield f"  Or one wheel for every GPU, with thin --gpus all --compress: {size}"


def _libraries(libraries: Sequence["Library"], verbose: bool) -> Iterator[str]:
    largest = max((sum(library.code.values()) for library in libraries), default=0)
    rows = []
    for library in libraries:
        size = sum(library.code.values())
        if library.shares_code_with and size:
            remark = f"{bar(size, largest)} (shared with {', '.join(library.shares_code_with)})"
        elif size:
            remark = bar(size, largest)
        elif library.is_split:
            remark = "(its code is in packs that are not here)"
        else:
            remark = ""
        rows.append((_name_of(library), format_size(size), remark))
    yield from _section("GPU code by library, unpacked", short_table(rows, "<><", verbose))
    if not all(library.is_named for library in libraries):
        yield "  Packs do not name their libraries. For the names, inspect a folder that holds"
        yield "  the host wheel too."


def _name_of(library: "Library") -> str:
    if library.is_named:
        return library.name
    return f"unnamed library {library.name[:_HASH_DIGITS_SHOWN]}"


def _gaps(libraries: Sequence["Library"], verbose: bool) -> Iterator[str]:
    rows = []
    for library in libraries:
        if library.lacks and library.code:
            rows.append((_name_of(library), " ".join(library.lacks)))
    yield from _section("Libraries that lack a GPU", short_table(rows, "<<", verbose))


def _other_code(found: Sequence["OtherGpuCode"], verbose: bool) -> Iterator[str]:
    sizes: Counter[tuple[str, str]] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    by_file: Counter[str] = Counter()
    for other_code in found:
        group = (other_code.kind, " ".join(other_code.targets) or "GPU not stated")
        sizes[group] += other_code.size
        counts[group] += other_code.count
        by_file[other_code.file] += other_code.size
    rows = []
    for (kind, gpus), size in sizes.most_common():
        count = counted(counts[kind, gpus], "item" if kind == "archive" else "code object")
        rows.append((_KINDS.get(kind, kind), format_size(size), count, gpus))
    title = "Other GPU code, unpacked; split and thin leave it as it is"
    yield from _section(title, short_table(rows, "<>><", verbose))
    files = [(format_size(size), file) for file, size in by_file.most_common()]
    yield from _section(
        "Other GPU code by file, unpacked", short_table(files, "><", verbose, _FILES_SHOWN)
    )


def _chart(title: str, sizes: Mapping[str, int]) -> Iterator[str]:
    largest = max(sizes.values(), default=0)
    rows = [(name, format_size(size), bar(size, largest)) for name, size in sizes.items()]
    yield from _section(title, table(rows, "<><"))


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield from ("", title, *lines)


def _percent(part: int, whole: int) -> str:
    return f"{part / whole:.0%}"
