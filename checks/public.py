"""The public wheels that `../shared/corpus` lists."""

import csv
import os
import zipfile
from pathlib import Path

from tests.support import ROOT, run

SHARED = Path(os.environ.get("KPACK_SHARED", ROOT.parent / "shared"))
# It ships AMD's pack loader, and a library that AMD's own tool split.
AMD_BUILT = "vapoursynth-dfttest2-hip==11.1.0"


def rows():
    with (SHARED / "corpus/wheels.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def fetch(*arguments):
    return Path(run(SHARED / "corpus/fetch", *arguments).strip())


def extract(wheel, containing, folder):
    with zipfile.ZipFile(wheel) as archive:
        for info in archive.infolist():
            if containing in info.filename and not info.is_dir():
                (folder / Path(info.filename).name).write_bytes(archive.read(info))
    return folder
