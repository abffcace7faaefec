"""Find the AMD GPUs of a Linux machine, from the KFD driver's files in sysfs.

This file is also copied, as it is, into source distributions. So it imports only the standard
library, and runs on Python 3.8.
"""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

NODES = "class/kfd/kfd/topology/nodes"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
FORCE = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH"
DISABLE = "ROCM_BOOTSTRAP_DISABLE_DETECTION"
NOT_STRICT = "HSA_DISABLE_GFX12_STRICT"


class BadOverrideError(ValueError):
    """An override variable that does not hold a version."""


class Device(NamedTuple):
    """One GPU.

    Attributes:
        targets: What the runtime may take it for. There are two only for gfx1250's first
            silicon, where the runtime's release decides.
        source: What says so: `sysfs`, or the name of a variable or a program.
        hardware: The chip's own target, whatever the overrides say, if sysfs gave it.
        unique_id: The driver's number for it, or 0.
        can_be_opened: Whether this process may use it. A container is often given only some GPUs.
    """

    targets: tuple[str, ...]
    source: str
    hardware: str | None = None
    unique_id: int = 0
    can_be_opened: bool = True


def machine_targets(sysfs: Path = Path("/sys")) -> list[str]:
    """The targets whose code this machine needs, each once; none if that cannot be told.

    GPUs that a visibility variable hides count too, since the variable may change.

    Args:
        sysfs: Where sysfs is mounted.
    """
    if detection_is_off():
        return []
    try:
        devices = with_override(forced_devices() or sysfs_devices(sysfs))
    except (OSError, BadOverrideError):
        return []
    targets: list[str] = []
    for device in devices:
        targets += device.targets
    return list(dict.fromkeys(targets))


def detection_is_off() -> bool:
    """Whether the user has told AMD's tools to see no GPU."""
    return _variable(DISABLE).lower() not in ("", "0", "false", "no", "off")


def forced_devices() -> list[Device]:
    """The GPUs that the user has told AMD's tools to assume, without their features."""
    words = re.findall(r"[\w.:+-]+", _variable(FORCE).lower())
    names = dict.fromkeys(word.partition(":")[0] for word in words)
    return [Device((name,), FORCE) for name in names if name != "gfx000"]  # that is the processor


def sysfs_devices(sysfs: Path) -> list[Device]:
    """The GPUs that the driver lists, in its order, each under its own node's override."""
    nodes = _read_nodes(sysfs / NODES)
    openable = [_can_be_opened(node, sysfs.parent / "dev") for node in nodes]
    if not any(can for node, can in zip(nodes, openable) if _is_gpu(node)):  # noqa: B905
        # The one who installs is often not the one who runs, so assume that all can be.
        openable = [True] * len(nodes)
    devices = []
    number = 0  # as the runtime counts: processors too, but no GPU that it cannot open
    for position, node in enumerate(nodes):
        if _is_gpu(node):
            device = _device(node, openable[position])
            if device.can_be_opened:
                device = _overridden(device, f"{OVERRIDE}_{number}")
            devices.append(device)
        if openable[position]:
            number += 1
    return devices


def with_override(devices: list[Device]) -> list[Device]:
    """`devices` under the override for all nodes.

    It counts without a GPU too: container images are built on machines that have none.
    """
    target = _override_target(OVERRIDE)
    if target and not devices:
        return [Device((target,), OVERRIDE)]
    result = []
    for device in devices:
        has_its_own = device.source.startswith(OVERRIDE)
        result.append(device if has_its_own else _overridden(device, OVERRIDE))
    return result


def override_targets() -> dict[str, str]:
    """The target that each override variable names, whether it is for all nodes or for one."""
    names = [name for name in sorted(os.environ) if re.fullmatch(rf"{OVERRIDE}(_\d+)?", name)]
    targets = {name: _override_target(name) for name in names}
    return {name: target for name, target in targets.items() if target}


def obeys_override() -> bool:
    """Whether the override has any effect. HIP on Windows does not read it."""
    return sys.platform != "win32"


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().strip("'\"")


def version_target(version: str) -> str | None:
    """The target that a version such as `10.3.0` stands for, if `version` is one."""
    match = re.fullmatch(r"(\d{1,3})\.(1[0-5]|\d)\.(1[0-5]|\d)", version)
    if match is None:
        return None
    return _target(int(match[1]), int(match[2]), int(match[3]))


def _target(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _override_target(variable: str) -> str | None:
    value = os.environ.get(variable, "") if obeys_override() else ""
    # The runtime lets spaces, a plus and zeros come before each number, and nothing after it.
    target = version_target(re.sub(r"(^|\.)\s*\+?0*(?=\d)", r"\1", value, flags=re.ASCII))
    if value and target is None:
        raise BadOverrideError(
            f"{variable} is '{value}', but must be three numbers, such as 10.3.0"
        )
    return target


def _overridden(device: Device, variable: str) -> Device:
    target = _override_target(variable)
    if target is None:
        return device
    if target == device.hardware:  # the silicon's revision still decides
        return device._replace(source=variable)
    return device._replace(targets=(target,), source=variable)


def _read_nodes(folder: Path) -> list[dict[str, int]]:
    """The properties of each processor and GPU, in the order of their numbers."""
    if not folder.is_dir():
        return []
    nodes = []
    for node in sorted(folder.iterdir(), key=lambda path: (len(path.name), path.name)):
        try:
            text = (node / "properties").read_text(encoding="latin-1")
        except OSError:
            continue  # a container may not read the GPUs that it was not given
        pairs = re.findall(r"^(\w+) +(\d{1,20})\b", text, re.MULTILINE)
        nodes.append({name: int(value) for name, value in pairs})
    return nodes


def _is_gpu(node: dict[str, int]) -> bool:
    return node.get("gfx_target_version", 0) != 0


def _can_be_opened(node: dict[str, int], dev: Path) -> bool:
    minor = node.get("drm_render_minor", 0)
    return minor == 0 or os.access(dev / f"dri/renderD{minor}", os.R_OK | os.W_OK)


def _device(node: dict[str, int], can_be_opened: bool) -> Device:
    version = node["gfx_target_version"]
    hardware = _target(version // 10000, version // 100 % 100, version % 100)
    targets: tuple[str, ...] = (hardware,)
    if hardware == "gfx1250" and "capability" in node:
        revision = (node["capability"] >> 22) & 0xF
        if revision == 0:
            targets = _first_gfx1250_targets()
    return Device(targets, "sysfs", hardware, node.get("unique_id", 0), can_be_opened)


def _first_gfx1250_targets() -> tuple[str, ...]:
    setting = _variable(NOT_STRICT)
    if setting == "0":
        return ("gfx1250-strict",)
    if setting == "1":
        return ("gfx1250",)
    return ("gfx1250", "gfx1250-strict")  # the default differs between releases
