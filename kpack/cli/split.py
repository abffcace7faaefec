"""`kpack split`."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator
from typing import get_args

import kpack
from kpack.cli.options import (
    GPUS_HELP,
    AddParser,
    add_output,
    add_strict,
    add_verify,
    command,
    require_output,
    size,
)
from kpack.cli.reports import call, warn_of, wheel_lines
from kpack.cli.terminal import report, table
from kpack.results import Grouping, LoaderName, Release, Result, WheelResult
from kpack.sizes import format_size

_EXAMPLES = """examples:
  Split a release, and check it. `pip install NAME` then brings every GPU's
  kernels, and `pip install "NAME[device-gfx1100]"` only that GPU's:
    kpack split wheelhouse -o dist --verify

  See how it would be divided to fit PyPI's size limit, and write nothing:
    kpack split wheelhouse --max-size 100MB --dry-run
"""


def register(add_parser: AddParser) -> None:
    summary = "split fat wheels into host wheels and device wheels"
    add_split_flags(command(add_parser, "split", _run, summary), _EXAMPLES)


def add_split_flags(parser: ArgumentParser, examples: str) -> None:
    parser.usage = "%(prog)s WHEEL... -o DIR [options]"
    parser.epilog, parser.formatter_class = examples, RawDescriptionHelpFormatter
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help="wheels, or folders of them")
    add_output(parser.add_argument_group("where and how to write"))
    _add_checks(parser)
    _add_installs(parser)
    _add_grouping(parser)
    _add_contents(parser)


def _add_checks(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("what to check")
    add_verify(group)
    add_strict(group)
    help_text = "write AMD's format even for a HIP runtime that cannot read it"
    group.add_argument("--force", action="store_true", help=help_text)


def _add_installs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what users install").add_argument
    add(
        "--default",
        default="all",
        metavar="WHAT",
        help="what a plain install brings: all (the default), auto, none, or a list of GPUs",
    )
    add(
        "--device-requires",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="required for each GPU, with @GFXARCH@ for its name",
    )
    add("--prefix", metavar="NAME", help="start of the device wheels' names (default: NAME-device)")
    add("--variant-label", metavar="LABEL", help="also write the host as a variant wheel (PEP 825)")


def _add_grouping(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how to divide the GPUs among device wheels").add_argument
    add("--by", choices=get_args(Grouping), help="one device wheel for each (default: family)")
    add("--share", action="store_true", help="one set of device wheels for all Python versions")
    add("--gpus", action="append", metavar="LIST", help=f"keep only these: {GPUS_HELP}")
    add("--max-size", type=size, metavar="SIZE", help="use as few wheels as fit, such as 100MB")
    add(
        "--max-host-size",
        type=size,
        metavar="SIZE",
        help="the host wheel's own budget (default: --max-size)",
    )


def _add_contents(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what goes into the wheels").add_argument
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave matching members in the host, untouched",
    )
    add(
        "--loader",
        choices=get_args(LoaderName),
        default="kpack",
        help="what reads the packs: kpack (the default; any ROCm), or rocm (ROCm 7.13 and later)",
    )
    add(
        "--compress",
        action="store_true",
        help="compress the packs of binaries that link ROCm 6 too; they then need 6.2 or later",
    )
    add("--overlay-root", metavar="DIR", help="the package folder that gets the packs")
    add(
        "--compression-level",
        type=int,
        choices=range(23),
        metavar="N",
        help="zstd level for packs, to 22; 0 for none",
    )


def _run(options: Namespace) -> int:
    require_output(options)
    return report_split(call(kpack.split, options), options)


def report_split(result: Result, options: Namespace) -> int:
    warn_of(result, options)
    report(result, _result_lines(result, options.verbose), options)
    return 0


def _result_lines(result: Result, verbose: bool) -> Iterator[str]:
    for wheel in result.wheels:
        yield from wheel_lines(wheel, show_scratch=verbose or result.dry_run)
        yield from _download_lines(wheel)
    releases = [release for release in result.releases if len(release.projects) > 1]
    for release in releases:
        yield from _release_lines(release, result)
    if releases:
        yield "Register each name before you upload the host, or a stranger can take it."
    for runtime in {wheel.runtime for wheel in result.wheels if wheel.runtime}:
        yield f"The output needs the HIP runtime of {runtime} or later."
    if result.dry_run:
        yield "Dry run: nothing was written."
    yield f"Verdict: {_verdict(result)}"


def _download_lines(wheel: WheelResult) -> Iterator[str]:
    if not wheel.installs:
        return
    (name, plain), *with_extras = wheel.installs.items()
    extras_by_size: dict[int, list[str]] = {}
    for requirement, count in with_extras:
        extras_by_size.setdefault(count, []).append(requirement.removeprefix(name))
    installs = [(plain, name)]
    installs += [(count, name + " ".join(extras)) for count, extras in extras_by_size.items()]
    rows = [(format_size(count), f"{count / wheel.size:.0%}", text) for count, text in installs]
    yield f"  Each install downloads, instead of {format_size(wheel.size)}:"
    yield from table(rows, ">><", indent="    ")


def _release_lines(release: Release, result: Result) -> Iterator[str]:
    brings = {
        "none": "only the host, with no kernels",
        "all": "every device wheel",
        "auto": "the device wheels for the machine's own GPUs: at most the size above",
    }.get(release.default, f"the device wheels for {release.default}")
    yield f"{release.name} {release.version}"
    yield f"  A plain install brings {brings}."
    yield from (f"  {line}" for line in release.advice)
    yield from (f"  {reason}." for reason in release.pypi_objections)
    yield f"  Upload in this order: {' '.join(project.name for project in release.projects)}"
    if release.variants:
        yield "  The variant wheels are not for PyPI or twine: upload them to an index of your own."
    yield "  For the release notes:"
    yield from table(list(_install_commands(release, result)), "<<", indent="    ")


def _install_commands(release: Release, result: Result) -> Iterator[tuple[str, str]]:
    # Between double quotes, bash would treat the "!" of a version epoch as history expansion.
    quote = "'" if "!" in release.version else '"'

    def install(extra: str = "") -> str:
        return f"pip install {quote}{release.name}{extra}=={release.version}{quote}"

    if release.default == "none":
        yield install("[device-all]"), "# for any GPU"
    else:
        wording = {"all": "any GPU", "auto": "this machine's GPUs"}
        yield install(), f"# for {wording.get(release.default, release.default)}"
    hosts = release.projects[-1].files
    gpus = [gpu for one in result.wheels if one.outputs[0].path in hosts for gpu in one.downloads]
    if gpus:
        gpu = "gfx1100" if "gfx1100" in gpus else gpus[0]
        yield install(f"[device-{gpu}]"), f"# for {gpu} only; name your own GPU"


def _verdict(result: Result) -> str:
    kinds = dict.fromkeys(one.kind for w in result.wheels for one in w.notices if one.serious)
    if kinds:
        return f"publish this only if you accept the warnings: {', '.join(kinds)}."
    verdict = "ready to publish"
    if any(release.pypi_objections for release in result.releases):
        verdict = "ready for an index of your own, but not for PyPI"
    if result.verified:
        return f"{verdict}. Verified: each GPU gets the code objects that it got from the input."
    return f"{verdict}, once --verify has checked it against the input."
