"""`split`: from fat wheels to host wheels and device wheels."""

from collections.abc import Iterable
from pathlib import Path

from kpack.commands.split.drafts import draft_release
from kpack.commands.split.inputs import refuse_early, refuse_rival_builds, sdist_notices
from kpack.commands.split.leftovers import leftover_notices
from kpack.commands.split.options import SplitOptions, parse_default, parse_loader
from kpack.commands.split.packing import pack_wheels
from kpack.commands.split.release import plan_releases
from kpack.commands.split.write import describe, write_outputs
from kpack.diagnostics.gate import Gate
from kpack.diagnostics.kinds import ALLOWABLE
from kpack.diagnostics.notices import about
from kpack.errors import os_errors_explained
from kpack.gpus.detection import choose_gpus
from kpack.gpus.lists import TargetList
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.io.session import Resources
from kpack.output.delivery import Delivery, refuse_faulty
from kpack.results import Effort, Grouping, LoaderName, Progress, Result, StrPath
from kpack.sizes import parse_size
from kpack.wheels.paths import as_path, as_paths, sdist_paths, wheel_paths


@os_errors_explained()
def split(
    wheels: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    by: Grouping | None = None,
    gpus: TargetList | None = None,
    max_size: int | str | None = None,
    max_host_size: int | str | None = None,
    prefix: str | None = None,
    overlay_root: str | None = None,
    device_requires: Iterable[str] = (),
    databases: Iterable[str] | None = None,
    compression_level: int | None = None,
    variant_label: str | None = None,
    unpacked: bool = False,
    force: bool = False,
    effort: Effort = "default",
    verify: bool = False,
    dry_run: bool = False,
    registry: RegistryFiles = None,
    jobs: int | None = None,
    tmp_dir: StrPath | None = None,
    progress: Progress | None = None,
    default: TargetList = "all",
    share: bool = False,
    exclude: Iterable[str] = (),
    strict: bool = False,
    allow: Iterable[str] = (),
    loader: LoaderName = "kpack",
    compress: bool = False,
) -> Result:
    """Split each fat wheel into a host wheel and device wheels. All outputs appear, or none.

    Args:
        wheels: Wheels, packed or unpacked, or folders of them. Give a whole release at once.
        out: The output folder. A dry run needs none.
        by: Write one device wheel for each family (the default), sub-family or target.
        gpus: Keep only these GPUs' code.
        max_size: Write as few device wheels as fit this size, in bytes or as in `100MB`.
        max_host_size: The host wheel's own budget. By default, `max_size`.
        prefix: The start of the device wheels' names. By default, `NAME-device`.
        overlay_root: The package folder that gets `.kpack/`.
        device_requires: Requirements for each GPU, with `@GFXARCH@` for its name.
        databases: The kernel databases to move. By default, all that kpack knows.
        compression_level: The zstd level for packs, up to 22; 0 for none.
        variant_label: Also write each host as a variant wheel (PEP 825) with this label.
        unpacked: Write each wheel as a folder.
        force: Write AMD's format even for a HIP runtime that cannot read it.
        effort: Trades time for size.
        verify: Check the outputs against the inputs before they get their names.
        dry_run: Work out the result, but write nothing.
        registry: TOML files that add to the known GPUs.
        jobs: The number of threads.
        tmp_dir: Where scratch files go.
        progress: Is called with a step's name, and its bytes done and in all.
        default: What a plain install brings: `all`, `auto`, `none`, or a list of GPUs. An extra
            narrows it.
        share: Write one set of device wheels for all Python versions of a platform.
        exclude: Patterns of members that stay in the host untouched.
        strict: Refuse instead of warning that the output may not run, or is not worth having.
        allow: The kinds of warning to accept, though they would be refused.
        loader: What reads the packs: `kpack`, a library in the host that works with any runtime,
            or `rocm`, which is part of ROCm 7.13 and later.
        compress: Compress the packs even if the binaries may meet a runtime before ROCm 6.2.
    """
    known = load_registry(registry)
    gate = Gate(strict, (*_several(allow), *(["old-runtime"] if force else [])))
    budget = None if max_size is None else parse_size(max_size)
    options = SplitOptions(
        registry=known,
        loader=parse_loader(loader),
        compress=compress,
        by=by or (None if budget else "family"),
        choice=None if gpus is None else choose_gpus(gpus, known),
        max_size=budget,
        max_host_size=budget if max_host_size is None else parse_size(max_host_size),
        prefix=prefix,
        overlay_root=overlay_root,
        device_requires=_several(device_requires),
        databases=None if databases is None else _several(databases),
        compression_level=compression_level,
        variant_label=variant_label,
        unpacked=unpacked,
        effort=effort,
        default=parse_default(default, known),
        share=share,
        exclude=_several(exclude),
    )
    given, resources = as_paths(wheels), Resources(jobs, tmp_dir, progress)
    paths = wheel_paths(given)
    folder = None if out is None else as_path(out)
    delivery = Delivery(folder, paths, dry_run, unpacked)
    refuse_early(paths, options.exclude, resources)

    with resources.session() as session:
        packed = pack_wheels(paths, options, delivery, resources, session)
        refuse_rival_builds(packed, known)
        releases = plan_releases(packed, options, session)
        drafted = [draft_release(release, options, session) for release in releases]
        notices = leftover_notices(folder, drafted, session.scratch)
        notices[packed[0]] += sdist_notices(sdist_paths(given))
        gate.refuse(one for wheel in packed for one in about(wheel.path.name, notices[wheel]))
        with delivery.open(to_check=verify, tmp_dir=tmp_dir):
            outputs = write_outputs(drafted, delivery, session)
            if verify:
                staged = [delivery.staged(one) for own in outputs.values() for one in own]
                _refuse_unless_verified(staged, paths, registry, resources)
    return describe(packed, drafted, outputs, notices, options, dry_run, verify)


def _several(texts: Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _refuse_unless_verified(
    staged: list[Path], inputs: list[Path], registry: RegistryFiles, resources: Resources
) -> None:
    # Imported here, so that only --verify pays for it.
    from kpack.commands.verify import verify

    # The gate has passed the warnings already.
    settings = {"registry": registry, "allow": ALLOWABLE, **vars(resources)}
    refuse_faulty(verify(staged, against=inputs, **settings))
