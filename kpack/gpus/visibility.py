"""The environment variables that hide GPUs from the HIP runtime, and reorder the rest.

They are read as the runtime reads them, typing mistakes included. loader/machine.c does the same.
"""

import os
import re
from collections.abc import Sequence

from kpack.gpus.kfd import Device


def visible_positions(devices: Sequence[Device]) -> list[int]:
    """Return the indexes in `devices` of the GPUs that the runtime lists, in its order."""
    if not all(device.hardware for device in devices):
        # The variables use the driver's numbering. ROCm's programs have applied them already, and
        # a forced list does not follow that numbering.
        return list(range(len(devices)))
    positions = [position for position, device in enumerate(devices) if device.can_be_opened]
    # The numbers in HIP's variable count only the GPUs that ROCR_VISIBLE_DEVICES has left.
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    for variable, select in (("ROCR_VISIBLE_DEVICES", _rocr_selection), (hip, _hip_selection)):
        if variable in os.environ:
            uuids = [_uuid(devices[position]) for position in positions]
            positions = [positions[number] for number in select(os.environ[variable], uuids)]
    return positions


def _uuid(device: Device) -> str:
    return f"GPU-{device.unique_id:016x}" if device.unique_id else "GPU-XX"


def _hip_selection(text: str, uuids: Sequence[str]) -> list[int]:
    """HIP takes plain numbers and the starts of UUIDs. Any other word ends the list."""
    if quoted := re.fullmatch(r' *"(.*)" *', text):
        text = quoted[1]
    selected = []
    for word in text.split(","):
        fitting = [
            number
            for number, uuid in enumerate(uuids)
            if word == str(number) or (word.startswith("GPU-") and uuid.startswith(word))
        ]
        if not fitting:
            break
        selected.append(fitting[0])
    return list(dict.fromkeys(selected))


def _rocr_selection(text: str, uuids: Sequence[str]) -> list[int]:
    """ROCr, the layer below HIP, ignores spaces and case. A repeated GPU ends its list too."""
    selected: list[int] = []
    for word in map(str.strip, text.upper().split(",")):
        fitting = []
        for number, uuid in enumerate(uuids):
            is_start = (
                len(word) > len("GPU-") and uuid != "GPU-XX" and uuid.upper().startswith(word)
            )
            # It reads a number as C writes it: in hexadecimal, octal or decimal.
            sign = r"\+?" if number else "[+-]?"
            if is_start or re.fullmatch(f"{sign}(0X0*{number:X}|0+{number:o}|{number})", word):
                fitting.append(number)
        if len(fitting) != 1 or fitting[0] in selected:
            break
        selected += fitting
    return selected
