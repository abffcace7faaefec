"""`combine`: from builds for one GPU each to the release that `split` makes of a fat wheel."""

import inspect
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from kpack.commands.combine.packing import pack_builds
from kpack.commands.combine.requirements import with_build_requirements
from kpack.commands.split import _refuse_unless_verified, _several, split
from kpack.commands.split.drafts import draft_release
from kpack.commands.split.inputs import sdist_notices
from kpack.commands.split.leftovers import leftover_notices
from kpack.commands.split.options import SplitOptions, parse_default, parse_loader
from kpack.commands.split.release import plan_releases
from kpack.commands.split.write import describe, write_outputs
from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import about
from kpack.errors import os_errors_explained
from kpack.gpus.detection import choose_gpus
from kpack.gpus.registry_file import load_registry
from kpack.io.session import Resources
from kpack.output.delivery import Delivery
from kpack.results import Result, StrPath
from kpack.sizes import parse_size
from kpack.wheels.paths import as_path, as_paths, sdist_paths, wheel_paths


@os_errors_explained()
def combine(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    name: str | None = None,
    version: str | None = None,
    take: Iterable[str] = (),
    **split_options: Any,
) -> Result:
    """Make one release of builds for different GPUs, if their hosts are the same program.

    Args:
        wheels: The builds, packed or unpacked, or folders of them. Give a whole release at once.
        out: The output folder. A dry run needs none.
        name: The release's name. By default, the builds' without the GPU.
        version: Its version. By default, the builds' without the GPU.
        take: Each is `GLOB=WHEEL`: the build to take files from, where the builds differ in them.
        split_options: Any keyword of `split`.
    """
    bound = inspect.signature(split).bind(wheels, out, **split_options)
    bound.apply_defaults()
    given = bound.arguments
    options, dry_run, verify = _options(given), given["dry_run"], given["verify"]
    gate = Gate(given["strict"], (*_several(given["allow"]), *["old-runtime"] * given["force"]))
    inputs = as_paths(wheels)
    resources = Resources(given["jobs"], given["tmp_dir"], given["progress"])
    paths, folder = wheel_paths(inputs), None if out is None else as_path(out)
    delivery = Delivery(folder, paths, dry_run, options.unpacked)

    with resources.session() as session:
        packed = pack_builds(paths, name, version, _several(take), options, resources, session)
        options = with_build_requirements(options, packed)
        releases = plan_releases(packed, options, session)
        drafted = [draft_release(release, options, session) for release in releases]
        notices = leftover_notices(folder, drafted, session.scratch)
        notices[packed[0]] += sdist_notices(sdist_paths(inputs))
        gate.refuse(one for wheel in packed for one in about(wheel.path.name, notices[wheel]))
        with delivery.open(to_check=verify, tmp_dir=resources.tmp_dir):
            outputs = write_outputs(drafted, delivery, session)
            if verify:
                staged = [delivery.staged(one) for own in outputs.values() for one in own]
                _refuse_unless_verified(staged, paths, given["registry"], resources)
    return describe(packed, drafted, outputs, notices, options, dry_run, verify)


def _options(given: dict[str, Any]) -> SplitOptions:
    """Parse the keywords of `split`, as it does."""
    known = load_registry(given["registry"])
    values = {field.name: given.get(field.name) for field in fields(SplitOptions)}
    parsers = dict.fromkeys(("device_requires", "databases", "exclude"), _several)
    for key, parse in {**parsers, "max_size": parse_size, "max_host_size": parse_size}.items():
        values[key] = None if given[key] is None else parse(given[key])
    values["max_host_size"] = values["max_host_size"] or values["max_size"]
    values["by"] = given["by"] or (None if values["max_size"] else "family")
    values["choice"] = None if given["gpus"] is None else choose_gpus(given["gpus"], known)
    values["registry"], values["default"] = known, parse_default(given["default"], known)
    values["loader"] = parse_loader(given["loader"])
    return SplitOptions(**values)  # type: ignore[arg-type]
