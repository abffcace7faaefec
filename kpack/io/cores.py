"""How many cores this process may keep busy."""

import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Return how many cores the process may run on, or its container's CPU quota if lower."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    return min([cores, *_quotas()])


def _quotas() -> list[int]:
    """Return the CPU quota, in whole cores, of each of this process's cgroups that has one."""
    try:
        lines = os.fsdecode(_OWN_GROUPS.read_bytes()).splitlines()
    except OSError:
        return []
    quotas = []
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:  # cgroup v2
            root, files = _GROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = _GROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A parent's quota applies too, and a container may see its own group as the root.
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            # No quota is written as "max" or as -1.
            with suppress(OSError, ValueError):
                text = b" ".join((root / folder / name).read_bytes() for name in files)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas
