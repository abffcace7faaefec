"""The report of `split` and `combine`."""

from argparse import Namespace
from collections.abc import Iterator, Sequence

from kpack.cli.reports import warn_of, wheel_lines
from kpack.cli.terminal import report, table
from kpack.gpus.registry import Registry, spelling
from kpack.results import Change, Comparison, Release, Result, WheelResult
from kpack.sizes import format_size


def report_split(result: Result, options: Namespace) -> int:
    warn_of(result, options)
    report(result, _result_lines(result, options), options)
    return 0


def _result_lines(result: Result, options: Namespace) -> Iterator[str]:
    # Imported here, so that the other commands do not pay for it.
    from kpack.gpus.registry_file import load_registry

    registry = load_registry(options.registry)
    for wheel in result.wheels:
        yield from wheel_lines(wheel, options.verbose or result.dry_run, options.verbose)
        yield from _download_lines(wheel, registry, options.verbose)
    for release in result.releases:
        if len(release.projects) > 1:
            yield from _release_lines(release)
    if any(map(_names_to_register, result.releases)):
        yield "Register each new name before you upload the host, or a stranger can take it."
    for runtime in {wheel.runtime for wheel in result.wheels if wheel.runtime}:
        yield f"The output needs the HIP runtime of {runtime} or later."
    if result.dry_run:
        yield "Dry run: nothing was written."
    yield f"Verdict: {_verdict(result)}"


def _names_to_register(release: Release) -> bool:
    return bool(release.previous.new_projects) if release.previous else len(release.projects) > 1


def _download_lines(wheel: WheelResult, registry: Registry, verbose: bool) -> Iterator[str]:
    """Yield a line for a plain install, and one for the GPUs that need each set of wheels."""
    if not wheel.installs:
        return
    name, plain = next(iter(wheel.installs.items()))
    sharing: dict[tuple[str, ...], list[str]] = {}
    for gpu in wheel.downloads:
        files = tuple(output.path.name for output in wheel.outputs if gpu in output.gpus)
        sharing.setdefault(files, []).append(gpu)
    installs = [(plain, name, "", "")]
    for gpus in sharing.values():
        keys = _keys_for(gpus, list(wheel.downloads), registry)
        extra = f"{name}[device-{spelling(keys[-1] if keys and len(gpus) > 1 else gpus[0])}]"
        product = registry.products.best_known(gpus)
        installs.append((wheel.installs[extra], extra, " ".join(gpus), product))
    rows = [(format_size(size), f"{size / wheel.size:.0%}", *rest) for size, *rest in installs]
    yield f"  Each install downloads, instead of {format_size(wheel.size)}:"
    lines = table(rows, ">><<<", indent="    ")
    yield lines[0]
    for line, (files, gpus) in zip(lines[1:], sharing.items(), strict=True):
        yield line
        if verbose:
            keys = [*_keys_for(gpus, list(wheel.downloads), registry), *gpus]
            names = [name for key in keys for name in (key, *registry.nodes[key].aliases)]
            yield f"      extras: {' '.join(dict.fromkeys(f'device-{spelling(n)}' for n in names))}"
            projects = (file.partition("-")[0].replace("_", "-") for file in files)
            yield f"      device wheels: {' '.join(projects)}"


def _keys_for(gpus: Sequence[str], served: Sequence[str], registry: Registry) -> list[str]:
    """List the keys, from the smallest group up, whose served GPUs are exactly `gpus`."""
    chain = registry.chain(gpus[0])
    return [key for key in chain if set(registry.members(key)) & set(served) == set(gpus)]


def _release_lines(release: Release) -> Iterator[str]:
    brings = {
        "none": "only the host, with no kernels",
        "all": "every device wheel",
        "auto": "the device wheels for the machine's own GPUs: at most the size above",
    }.get(release.default, f"the device wheels for {release.default}")
    yield f"{release.name} {release.version}"
    yield f"  A plain install brings {brings}."
    if release.left_out:
        yield f"  --gpus dropped the code for {', '.join(release.left_out)}."
    for family in release.divided_families:
        least, most = min(family.by_gpu.values()), max(family.by_gpu.values())
        sizes = " to ".join(dict.fromkeys(map(format_size, (least, most))))
        whole = format_size(family.size)
        yield f"  {family.family} is divided: each of its GPUs needs {sizes} of its {whole}."
    yield from (f"  {line}" for line in release.advice)
    yield from (f"  {reason}." for reason in release.pypi_objections)
    if release.previous:
        yield from _comparison_lines(release.previous)
    uploads = [project.name for project in release.projects if project.files]
    yield f"  Upload in this order: {' '.join(uploads)}" if uploads else "  No file is new."
    if release.variants:
        yield "  The variant wheels are not for PyPI or twine: upload them to an index of your own."
    yield "  For the release notes:"
    yield from table(list(_install_commands(release)), "<<", indent="    ")


def _comparison_lines(previous: Comparison) -> Iterator[str]:
    if previous.version:
        changes = {"plain": previous.plain_download, **previous.downloads}
        yield f"  Downloads in {previous.version}, and now:"
        yield from table(
            [(name, *_cells(change)) for name, change in changes.items()], "<>>>", "    "
        )
    if previous.kept_choices:
        flags = [_flag(name, value) for name, value in previous.kept_choices.items()]
        yield f"  Kept from the last release: {' '.join(flags)}"
    if previous.dropped_gpus:
        yield f"  No longer served: {', '.join(previous.dropped_gpus)}"
    yield f"  New project names, to register: {' '.join(previous.new_projects) or 'none'}"


def _flag(keyword: str, value: str | int | bool) -> str:
    name = keyword.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name} {value}"


def _cells(change: Change) -> tuple[str, str, str]:
    before, after = change.before, change.after
    if before and after:
        return format_size(before), format_size(after), f"{after / before - 1:+.0%}"
    return format_size(before) if before else "-", format_size(after) if after else "-", ""


def _install_commands(release: Release) -> Iterator[tuple[str, str]]:
    # Between double quotes, bash would treat the "!" of a version epoch as history expansion.
    quote = "'" if "!" in release.version else '"'
    index = f" --index-url {release.index_url}" if release.index_url else ""
    if release.find_links:
        index = f" --find-links {release.find_links}"

    def install(extra: str = "") -> str:
        return f"pip install {quote}{release.name}{extra}=={release.version}{quote}{index}"

    downloads = release.record.downloads.values() if release.record else ()
    gpus = list(dict.fromkeys(gpu for by_gpu in downloads for gpu in by_gpu))
    every_gpu = ", ".join(gpus) if release.left_out else "any GPU"
    if release.default == "none":
        yield install("[device-all]"), f"# for {every_gpu}"
    else:
        wording = {"all": every_gpu, "auto": "this machine's GPUs"}
        yield install(), f"# for {wording.get(release.default, release.default)}"
    if gpus:
        gpu = "gfx1100" if "gfx1100" in gpus else gpus[0]
        yield install(f"[device-{gpu}]"), f"# for {gpu} only; name your own GPU"


def _verdict(result: Result) -> str:
    kinds = dict.fromkeys(
        notice.kind for w in result.wheels for notice in w.notices if notice.serious
    )
    if kinds:
        return f"publish this only if you accept the warnings: {', '.join(kinds)}."
    verdict = "ready to publish"
    if any(release.pypi_objections for release in result.releases):
        verdict = "ready for an index of your own, but not for PyPI"
    if result.verified:
        return f"{verdict}. Verified: each GPU gets the code objects that it got from the input."
    return f"{verdict}, once --verify has checked it against the input."
