"""Split ROCm wheels into a small host wheel and kernel packs for each GPU.

`__all__` is the whole public API. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kpack.diagnostics.notices import Finding, Notice
from kpack.errors import KpackError, UnknownKeyError
from kpack.results import (
    Change,
    Comparison,
    DividedFamily,
    Layout,
    Output,
    Project,
    Record,
    Release,
    Result,
    Verdict,
    WheelResult,
)
from kpack.version import __version__ as __version__

if TYPE_CHECKING:
    from kpack.commands.caps import Capability, TargetCapabilities, caps
    from kpack.commands.check import CheckResult, check
    from kpack.commands.combine import combine
    from kpack.commands.detect import Gpu, detect
    from kpack.commands.doctor import Diagnosis, System, doctor
    from kpack.commands.inspect import (
        Download,
        Estimate,
        Inspection,
        Library,
        OtherGpuCode,
        inspect,
    )
    from kpack.commands.merge import merge
    from kpack.commands.split import split
    from kpack.commands.targets import Component, Key, component, targets
    from kpack.commands.thin import thin
    from kpack.commands.thin_in_place import thin_env, thin_tree
    from kpack.commands.verify import verify
    from kpack.thinning.results import (
        EnvironmentResult,
        Fetch,
        FetchResult,
        Forecast,
        Leftover,
        LockFiles,
        Saving,
        ThinResult,
        TreeResult,
    )

__all__ = [
    "Capability",
    "Change",
    "CheckResult",
    "Comparison",
    "Component",
    "Diagnosis",
    "DividedFamily",
    "Download",
    "EnvironmentResult",
    "Estimate",
    "Fetch",
    "FetchResult",
    "Finding",
    "Forecast",
    "Gpu",
    "Inspection",
    "Key",
    "KpackError",
    "Layout",
    "Leftover",
    "Library",
    "LockFiles",
    "Notice",
    "OtherGpuCode",
    "Output",
    "Project",
    "Record",
    "Release",
    "Result",
    "Saving",
    "System",
    "TargetCapabilities",
    "ThinResult",
    "TreeResult",
    "UnknownKeyError",
    "Verdict",
    "WheelResult",
    "caps",
    "check",
    "combine",
    "component",
    "detect",
    "doctor",
    "inspect",
    "merge",
    "split",
    "targets",
    "thin",
    "thin_env",
    "thin_tree",
    "verify",
]

# These are imported on first use, so that `kpack check` does not pay for `kpack split`.
_HOMES = {
    "commands.caps": ("caps", "Capability", "TargetCapabilities"),
    "commands.check": ("check", "CheckResult"),
    "commands.combine": ("combine",),
    "commands.detect": ("detect", "Gpu"),
    "commands.doctor": ("doctor", "Diagnosis", "System"),
    "commands.inspect": (
        "inspect",
        "Inspection",
        "Library",
        "Download",
        "Estimate",
        "OtherGpuCode",
    ),
    "commands.merge": ("merge",),
    "commands.split": ("split",),
    "commands.targets": ("targets", "component", "Key", "Component"),
    "commands.thin": ("thin",),
    "commands.thin_in_place": ("thin_env", "thin_tree"),
    "thinning.results": (
        "EnvironmentResult",
        "Fetch",
        "FetchResult",
        "Forecast",
        "Leftover",
        "LockFiles",
        "Saving",
        "ThinResult",
        "TreeResult",
    ),
    "commands.verify": ("verify",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"kpack.{module}"), name)
    raise AttributeError(f"module 'kpack' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
