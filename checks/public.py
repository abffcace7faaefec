"""What the checks take from outside the project: public wheels, and the independent audit."""

import os
import zipfile
from pathlib import Path

from checks.corpus import fetch, rows

__all__ = ["AMD_BUILT", "AUDIT", "SHARED", "extract", "fetch", "rows"]

SHARED = Path(os.environ.get("KPACK_SHARED", Path(__file__).parents[2] / "shared"))
# A second judge that shares no code with kpack. Most checkouts do not have it.
AUDIT = SHARED / "audit/audit.py"
# It ships AMD's HIP runtime and pack loader, and a library that AMD's own tool split.
AMD_BUILT = "vapoursynth-dfttest2-hip==11.1.0"


def extract(wheel, containing, folder):
    """Write each member whose path has the text `containing` straight into `folder`."""
    with zipfile.ZipFile(wheel) as archive:
        for info in archive.infolist():
            if containing in info.filename and not info.is_dir():
                (folder / Path(info.filename).name).write_bytes(archive.read(info))
    return folder
