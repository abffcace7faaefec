"""The build backend of the switch's source distribution, into which this file is copied.

An installer runs it on the user's machine. It builds an empty wheel that requires the device wheels
for that machine's GPUs. So it uses only the standard library, and runs on Python 3.8 and later.
"""

from __future__ import annotations

import base64
import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

from kpack.gpus.kfd import machine_targets

# The names, versions and requirements of the release, beside pyproject.toml.
DATA_FILE = "release.json"


class UnsupportedOperation(Exception):
    """How a backend tells a build tool that it makes no source distribution (PEP 517)."""


def choose(release: dict[str, Any], found: list[str]) -> tuple[list[str], list[str]]:
    """The GPUs to serve, and their requirements.

    A GPU that the release lacks, such as one built into the processor, is passed over. If that
    leaves none, as in an image build, all are served.
    """
    by_gpu = release["gpus"]
    gpus = [gpu for gpu in by_gpu if gpu in found]
    if not gpus:
        return list(by_gpu), release["all"]
    requirements = [requirement for gpu in gpus for requirement in by_gpu[gpu]]
    return gpus, list(dict.fromkeys(requirements))


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    release = json.loads(Path(DATA_FILE).read_bytes())
    gpus, requirements = choose(release, machine_targets())
    print(f"{release['stem']}: choosing the device wheels for {', '.join(gpus)}")
    # `kpack doctor` reads this, to notice a choice that was made for another GPU.
    manifest = dict(release["manifest"], gpus=gpus, partial=len(gpus) < len(release["gpus"]))
    required = "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
    files = {
        "METADATA": release["metadata"] + required,
        "WHEEL": release["wheel"],
        "kpack.json": json.dumps(manifest, indent=1) + "\n",
    }
    dist_info, name = f"{release['stem']}.dist-info/", f"{release['stem']}-py3-none-any.whl"
    record = ""
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for file, text in files.items():
            content = text.encode()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            record += f"{dist_info}{file},sha256={digest.decode()},{len(content)}\n"
            wheel.writestr(dist_info + file, content)
        wheel.writestr(f"{dist_info}RECORD", f"{record}{dist_info}RECORD,,\n")
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("`kpack split --default auto` writes this source distribution")
