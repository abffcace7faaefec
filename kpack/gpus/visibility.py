"""The environment variables that hide GPUs from the HIP runtime, and reorder the rest."""

import os
import re
from collections.abc import Sequence

from kpack.gpus.kfd import Device


def visible_positions(devices: Sequence[Device]) -> list[int]:
    """Return the indexes in `devices` of the GPUs that the runtime lists, in its order."""
    positions = [position for position, device in enumerate(devices) if device.can_be_opened]
    if "ROCR_VISIBLE_DEVICES" in os.environ:
        positions = _select("ROCR_VISIBLE_DEVICES", positions, devices)
    # The numbers in HIP's variable count only the GPUs that ROCR_VISIBLE_DEVICES has left.
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    return _select(hip, positions, devices) if hip in os.environ else positions


def _select(variable: str, positions: list[int], devices: Sequence[Device]) -> list[int]:
    """Return the `positions` that `variable` selects. A bad token ends the list."""
    # Only ROCr, the layer below HIP, accepts a UUID prefix and stops at a repeated GPU.
    is_rocr = variable.startswith("ROCR")
    selected: list[int] = []
    for token in re.split(r"\s*,\s*", os.environ[variable].strip().lower()):
        fitting = []
        for index, position in enumerate(positions):
            unique_id = devices[position].unique_id
            uuid = f"gpu-{unique_id:016x}" if unique_id else None
            is_start = is_rocr and uuid and len(token) > len("gpu-") and uuid.startswith(token)
            if token in (str(index), uuid) or is_start:
                fitting.append(position)
        if len(fitting) != 1 or (is_rocr and fitting[0] in selected):
            break
        selected += fitting
    return list(dict.fromkeys(selected))
