"""Check that the HIP runtime can read each library's bundles, or its packs in AMD's format."""

import os
import re
from collections.abc import Sequence

from kpack.commands.doctor.subjects import Subject
from kpack.commands.doctor.system import version_of
from kpack.errors import KpackError
from kpack.loaders import loader_of_binary, needing_runtime_support
from kpack.loaders.disk_lookup import DiskLookup
from kpack.loaders.rocm import FIRST_WITH_PACKS
from kpack.loaders.rocm.settings import LoaderSettings
from kpack.scan.hip_runtimes import RuntimeSearch
from kpack.validate.report import Report

# Newer compilers can also name the GPU in the triple, as in amdgpu9.42-amd-amdhsa.
_READABLE_TRIPLES = ("amdgcn-", "spirv64-")
_LAST_KNOWN_RUNTIME = [7, 14]


def check_entry_ids(
    subject: Subject,
    gpus: Sequence[str],
    lookups: DiskLookup,
    search: RuntimeSearch,
    report: Report,
) -> None:
    """Report each library in which one of `gpus` needs an entry that the runtime cannot read."""
    for name in lookups.libraries:
        codes = (code for gpu in gpus for code in lookups.codes(name, lookups.devices(gpu)[0]))
        ids = {code[1].id for code in codes if isinstance(code, tuple)}
        unread = [text for text in ids if not text.partition("-")[2].startswith(_READABLE_TRIPLES)]
        if not unread:
            continue
        paths = search.candidates(subject.inventory, name, subject.inventory.binaries[name])
        if paths and all(map(_is_newer_than_known, paths)):
            report.skip(f"whether this HIP runtime reads ids such as {min(unread)}")
        else:
            fact = f"{name} names its code {min(unread)}, which HIP 7.14 and earlier do not read"
            report.add(
                "unreadable-id", subject.name, f"{fact}; use the ROCm that it was built with"
            )


def _is_newer_than_known(runtime: str) -> bool:
    numbers = re.findall(r"\d+", version_of(os.path.realpath(runtime)) or "")
    return list(map(int, numbers[:2])) > _LAST_KNOWN_RUNTIME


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
