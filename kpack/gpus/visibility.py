"""The variables that hide GPUs from the HIP runtime, and reorder the rest."""

import os
import re
from collections.abc import Sequence

from kpack.gpus.kfd import Device


def visible_positions(devices: Sequence[Device]) -> list[int]:
    """The positions in `devices` of the GPUs that the runtime lists, in its order."""
    positions = [position for position, device in enumerate(devices) if device.can_be_opened]
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    # The second variable counts within what the first has left.
    for variable in ("ROCR_VISIBLE_DEVICES", hip):
        if variable in os.environ:
            positions = _select(os.environ[variable], positions, devices)
    return positions


def _select(value: str, positions: list[int], devices: Sequence[Device]) -> list[int]:
    by_token = {}
    for index, position in enumerate(positions):
        by_token[str(index)] = position
        if devices[position].unique_id:
            by_token[f"gpu-{devices[position].unique_id:016x}"] = position
    selected = []
    for token in re.split(r"\s*,\s*", value.strip().lower()):
        if token not in by_token:
            break  # a bad token ends the list
        selected.append(by_token[token])
    return list(dict.fromkeys(selected))
