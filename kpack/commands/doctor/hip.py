"""Check that the HIP runtime can read the packs of each library that is in AMD's format."""

import os
from collections.abc import Sequence

from kpack.commands.doctor.subjects import Subject
from kpack.errors import KpackError
from kpack.loaders import loader_of_binary, needing_runtime_support
from kpack.loaders.rocm import FIRST_WITH_PACKS
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.scan.hip_runtimes import RuntimeSearch
from kpack.validate.report import Report


def check_hip_runtime(subject: Subject, search: RuntimeSearch, report: Report) -> None:
    """Report each HIP runtime that a split library would load but that cannot read packs."""
    for name, binary in needing_runtime_support(subject.inventory.split_libraries).items():
        if too_old := loader_of_binary(binary).runtime_warnings({name: binary}, {}):
            report.add("runtime", subject.name, too_old[0].message)
        else:
            try:
                _judge(subject, search.candidates(subject.inventory, name, binary), search, report)
            except KpackError as error:
                report.add("unreadable", subject.name, f"its HIP runtime: {error.lines[0]}")


def _judge(subject: Subject, paths: Sequence[str], search: RuntimeSearch, report: Report) -> None:
    too_old = [path for path in paths if search.lacks_pack_loader(path)]
    mend = f"install {FIRST_WITH_PACKS} or later, or rebuild a fat wheel with `kpack merge`"
    if not paths:
        message = f"found no HIP runtime to check; packs need {FIRST_WITH_PACKS} or later"
        report.warn("no-runtime", message)
        report.skip("the HIP runtime")
    elif len(too_old) == len(paths):
        message = f"this HIP runtime cannot read the packs of {subject.name}; {mend}"
        report.add("runtime", os.path.normpath(too_old[0]), message)
    elif too_old:
        message = f"{subject.name}: it may load {too_old[0]}, which cannot read packs; {mend}"
        report.warn("old-runtime", message)
        report.skip(f"whether {subject.name} loads the HIP runtime in LD_LIBRARY_PATH or its own")


def check_loader_variables(subject: Subject, report: Report) -> None:
    if not needing_runtime_support(subject.inventory.split_libraries):
        return
    settings = LoaderSettings.of(os.environ)
    if settings.disabled:
        message = "it turns the pack loader off; run: unset ROCM_KPACK_DISABLE"
        report.add("runtime", "ROCM_KPACK_DISABLE", message)
    if settings.instead:
        report.warn("pack-path", "ROCM_KPACK_PATH is set, so the loader looks in no other packs")
