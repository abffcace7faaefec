"""The public ROCm wheels that checks and benchmarks use, and their download.

`python -m checks.corpus` downloads every wheel in `corpus.tsv` and prints the paths.
`python -m checks.corpus NAME [PLATFORM [PYTHON]]` does so for one.
Wheels are kept in the folder that `KPACK_CORPUS` names, by default `~/.cache/kpack-corpus`.
"""

import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIST = Path(__file__).with_name("corpus.tsv")
DEFAULT_PYTHON = "3.12"
_MANYLINUX = ("_2_39", "_2_35", "_2_34", "_2_31", "_2_28", "_2_27", "_2_24", "2014")
PLATFORM_TAGS = {
    "linux": [f"manylinux{version}_x86_64" for version in _MANYLINUX],
    "windows": ["win_amd64"],
}


def rows() -> list[dict[str, str]]:
    """The listed wheels, with the keys `requirement`, `python`, `platform`, `what it exercises`."""
    with LIST.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def fetch(name_or_requirement: str, platform: str = "linux", python: str | None = None) -> Path:
    """The path of a wheel, which is downloaded if the cache lacks it.

    Args:
        name_or_requirement: a name from `corpus.tsv`, or `NAME==VERSION` for any wheel.
        platform: `linux` or `windows`.
        python: the wheel's Python version; by default the listed one, or else 3.12.
    """
    if platform not in PLATFORM_TAGS:
        raise LookupError(f"the platform is linux or windows, not {platform!r}")
    requirement = name_or_requirement
    for row in rows():
        name = row["requirement"].partition("==")[0]
        if row["platform"] == platform and name_or_requirement in (name, row["requirement"]):
            requirement = row["requirement"]
            python = python or row["python"]
    if "==" not in requirement:
        raise LookupError(f"{LIST.name} has no {platform} wheel of {requirement}: add ==VERSION")

    python = python or DEFAULT_PYTHON
    cache = Path(os.environ.get("KPACK_CORPUS") or Path.home() / ".cache/kpack-corpus")
    folder = cache.absolute() / platform / requirement
    if python != DEFAULT_PYTHON:
        folder = folder.with_name(f"{requirement}-python{python}")
    if not any(folder.glob("*.whl")):
        _download(requirement, platform, python, folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def _download(requirement: str, platform: str, python: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "pip", "download", "-qq", "--disable-pip-version-check"]
    command += ["--no-deps", "--only-binary", ":all:", "--python-version", python]
    command += [f"--platform={tag}" for tag in PLATFORM_TAGS[platform]]
    # Staged, so that an interrupted download is never taken for a wheel.
    with tempfile.TemporaryDirectory(dir=folder) as stage:
        done = subprocess.run(
            [*command, "--dest", stage, requirement], capture_output=True, text=True
        )
        if done.returncode:
            raise LookupError(f"pip could not download {requirement}:\n{done.stderr.strip()}")
        (wheel,) = Path(stage).glob("*.whl")
        wheel.replace(folder / wheel.name)


def main(arguments: list[str]) -> None:
    if len(arguments) > 3 or {"-h", "--help"} & set(arguments):
        sys.exit(__doc__)
    try:
        if arguments:
            print(fetch(*arguments))
        else:
            for row in rows():
                print(fetch(row["requirement"], row["platform"], row["python"]))
    except LookupError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(sys.argv[1:])
