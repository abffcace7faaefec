"""Split ROCm wheels into a small host wheel and kernel packs for each GPU.

`__all__` is the whole public surface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from kpack.errors import KpackError, UnknownKeyError

if TYPE_CHECKING:
    from kpack.api.doctor import doctor
    from kpack.api.inspect import inspect
    from kpack.api.merge import merge
    from kpack.api.split import split
    from kpack.api.thin import thin, thin_env
    from kpack.api.verify import verify
    from kpack.commands.caps import caps
    from kpack.commands.check import check
    from kpack.commands.detect import detect
    from kpack.commands.targets import component, targets

__version__ = "0.1.0"
__all__ = [
    "KpackError",
    "UnknownKeyError",
    "caps",
    "check",
    "component",
    "detect",
    "doctor",
    "inspect",
    "merge",
    "split",
    "targets",
    "thin",
    "thin_env",
    "verify",
]


def __getattr__(name: str) -> object:
    """Import a function on first use, so that `kpack check` does not pay for `kpack split`."""
    if name not in __all__:
        raise AttributeError(f"module 'kpack' has no attribute '{name}'")
    module = {"component": "targets", "thin_env": "thin"}.get(name, name)
    home = "commands" if module in ("caps", "check", "detect", "targets") else "api"
    return getattr(import_module(f"kpack.{home}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
