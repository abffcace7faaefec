"""`verify`, `inspect` and `doctor`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import kpack
from kpack.cli.options import AddParser, add_jobs, add_resources, command, resources
from kpack.cli.terminal import bar, complain, progress_bar, report, table, warn
from kpack.results import Verdict
from kpack.sizes import counted, format_size

if TYPE_CHECKING:
    from kpack.pipeline.census import Inspection

_ROWS_SHOWN = 20


def register(add_parser: AddParser) -> None:
    verify = command(add_parser, "verify", _verify, "check split, thinned or merged wheels")
    verify.add_argument("paths", nargs="+", metavar="DIR", help="a folder of wheels, or the wheels")
    verify.add_argument(
        "--against", action="append", metavar="FAT", help="the fat wheel, or a folder of them"
    )
    add_resources(verify)

    inspect = command(
        add_parser, "inspect", _inspect, "show where the bytes go, by GPU and by library"
    )
    inspect.add_argument("path", metavar="PATH", help="a wheel, a binary, a pack or a folder")
    add_resources(inspect)

    doctor = command(add_parser, "doctor", _doctor, "find out why a GPU finds no kernel")
    doctor.add_argument("--env", metavar="DIR", help="the environment (default: the active one)")
    doctor.add_argument(
        "--gpus", action="append", metavar="LIST", help="the GPUs (default: this machine's)"
    )
    add_jobs(doctor)


def _verify(options: Namespace) -> int:
    with progress_bar(options) as progress:
        verdict = kpack.verify(
            options.paths, against=options.against, progress=progress, **resources(options)
        )
    scope = (
        "the same code as from the fat wheel"
        if options.against
        else "not compared with a fat wheel"
    )
    wheels = counted(len(verdict.checked), "wheel")
    return _judge(
        verdict, f"{wheels}, {counted(verdict.lookups, 'kernel lookup')}, {scope}", options
    )


def _doctor(options: Namespace) -> int:
    verdict = kpack.doctor(
        options.env, gpus=options.gpus or "auto", registry=options.registry, jobs=options.jobs
    )
    packages = counted(len(verdict.checked), "package")
    return _judge(
        verdict, f"{packages} with GPU code, {counted(verdict.lookups, 'kernel lookup')}", options
    )


def _judge(verdict: Verdict, summary: str, options: Namespace) -> int:
    warn(verdict.warnings, options)
    shown = verdict.findings if options.verbose else verdict.findings[: 3 * _ROWS_SHOWN]
    lines = [f"{finding.kind}: {finding}" for finding in shown]
    if len(shown) < len(verdict.findings):
        lines.append("and more; -v shows them all")
    if options.verbose:
        lines[:0] = [f"checked {name}" for name in verdict.checked]
    report(verdict, [*lines, f"ok: {summary}"] if verdict.ok else lines, options)
    if not verdict.ok:
        complain("error", f"found {counted(len(verdict.findings), 'problem')}")
    return int(not verdict.ok)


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
