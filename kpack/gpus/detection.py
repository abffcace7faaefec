"""Find the GPUs of this machine, as the HIP runtime will see them."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kpack.errors import KpackError
from kpack.gpus.lists import TargetList, resolve_keys, split_list
from kpack.gpus.registry import Registry

SYSFS = Path("/sys")
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_FORCE, _DISABLE = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH", "ROCM_BOOTSTRAP_DISABLE_DETECTION"
_PROGRAMS = ("offload-arch", "amdgpu-arch", "hipInfo")
_PRINTED_TARGET = re.compile(r"^\s*(?:gcnArchName:\s*)?(gfx[\w-]+)", re.MULTILINE)


@dataclass(frozen=True)
class Sighting:
    target: str
    source: str


def find_gpus(registry: Registry, sysfs: Path = SYSFS) -> list[Sighting]:
    if os.environ.get(_DISABLE, "").strip().lower() not in ("", "0", "false", "no", "off"):
        raise KpackError(f"no GPU found: {_DISABLE} turns detection off")
    nodes = sysfs / "class/kfd/kfd/topology/nodes"
    if forced := os.environ.get(_FORCE, "").strip():
        found = [Sighting(word, _FORCE) for word in split_list(forced)]
    else:
        found = list(_from_sysfs(nodes)) if nodes.is_dir() else _from_programs()
    if override := _override(OVERRIDE):
        # It counts without a GPU too: container images are built on machines that have none.
        found = [s if s.source.startswith(OVERRIDE) else override for s in found or [override]]
    if not found:
        looked = f"{nodes} lists none" if nodes.is_dir() else f"there is no {nodes}"
        asked = "" if nodes.is_dir() else f", and none of {', '.join(_PROGRAMS)} reports one"
        raise KpackError(f"no AMD GPU found: {looked}{asked}", f"name it with --gpus or {_FORCE}")
    resolve_keys((sighting.target for sighting in found), registry)
    return [
        Sighting(gpu, sighting.source)
        for sighting in found
        for gpu in registry.members(resolve_keys([sighting.target], registry)[0].processor)
    ]


def chosen_keys(gpus: TargetList, registry: Registry) -> tuple[str, ...]:
    """The targets and groups that `--gpus` names. All feature modes of a GPU count as one."""
    words = []
    for word in split_list(gpus):
        if word == "all":
            raise KpackError("'all' is not a choice of GPUs: name targets or groups, or auto")
        words += [gpu.target for gpu in find_gpus(registry)] if word == "auto" else [word]
    keys = tuple(dict.fromkeys(target.processor for target in resolve_keys(words, registry)))
    if empty := [key for key in keys if key not in registry.nodes or not registry.members(key)]:
        raise KpackError(f"'{empty[0]}' names no GPU")
    return keys


def override_value(gpu: str) -> str | None:
    """What to set HSA_OVERRIDE_GFX_VERSION to, so that a GPU is taken for `gpu`."""
    match = re.fullmatch(r"gfx(\d+)([0-9a-f])([0-9a-f])", gpu)
    return match and f"{match[1]}.{int(match[2], 16)}.{int(match[3], 16)}"


def _name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _override(variable: str) -> Sighting | None:
    value = os.environ.get(variable, "").strip().strip("'\"")
    if not value:
        return None
    if not re.fullmatch(r"\d{1,3}\.(1[0-5]|\d)\.(1[0-5]|\d)", value):
        raise KpackError(f"{variable} is '{value}', but must be three numbers, such as 10.3.0")
    return Sighting(_name(*map(int, value.split("."))), variable)


def _from_sysfs(nodes: Path) -> Iterator[Sighting]:
    for node in sorted(nodes.iterdir(), key=lambda path: (len(path.name), path.name)):
        try:
            properties = (node / "properties").read_text(encoding="latin-1")
        except OSError:
            continue  # a container may not read the GPUs that it was not given
        match = re.search(r"^gfx_target_version +(\d{1,9})", properties, re.MULTILINE)
        if version := int(match[1]) if match else 0:
            name = _name(version // 10000, version // 100 % 100, version % 100)
            yield _override(f"{OVERRIDE}_{node.name}") or Sighting(name, "sysfs")


def _from_programs() -> list[Sighting]:
    roots = filter(None, (os.environ.get("ROCM_PATH"), os.environ.get("HIP_PATH"), "/opt/rocm"))
    folders = [str(Path(root, folder)) for root in roots for folder in ("bin", "llvm/bin")]
    search = os.pathsep.join([os.environ.get("PATH", ""), *folders])
    for name in _PROGRAMS:
        if program := shutil.which(name, path=search):
            try:
                run = subprocess.run([program], capture_output=True, encoding="latin-1", timeout=30)
            except (OSError, subprocess.TimeoutExpired):
                continue
            if targets := _PRINTED_TARGET.findall(run.stdout):
                return [Sighting(target, name) for target in targets]
    return []
