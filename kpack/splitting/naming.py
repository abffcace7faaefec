"""The tag in a pack's name, which keeps two releases' device wheels from owning one file."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import fields, is_dataclass

from kpack.gpus.globs import Glob
from kpack.gpus.layouts import DatabaseLayout
from kpack.gpus.registry import Registry
from kpack.loaders.interface import Loader
from kpack.splitting.options import SplitOptions
from kpack.wheels.names import WheelName

_RELEASE_TAG_DIGITS = 12


def release_tagger(host: WheelName, options: SplitOptions) -> Callable[[Iterable[str]], str]:
    """Return a function from the hashes of some device files of `host` to their tag.

    If two projects owned one path, uninstalling the old one would delete the new one's file. So the
    tag covers the version, the build tag and every option. It covers nothing of the release's other
    hosts, so that one can be added later.
    """
    facts = json.dumps([host.release, host.build, options], default=_plain).removesuffix("]")

    def tag(code_names: Iterable[str]) -> str:
        text = f"{facts}, {json.dumps(sorted(set(code_names)))}]"
        return hashlib.sha256(text.encode()).hexdigest()[:_RELEASE_TAG_DIGITS]

    return tag


def _plain(value: object) -> object:
    """Turn `value` into what JSON can hold. An option of a new type fails here, and is not lost."""
    if isinstance(value, Loader):
        return value.name
    if is_dataclass(value):
        values = (getattr(value, field.name) for field in fields(value) if field.compare)
        return [list(part.items()) if isinstance(part, Mapping) else part for part in values]
    if isinstance(value, Set):
        return sorted(value)
    if isinstance(value, Registry):
        return [value.nodes, value.layouts]
    if isinstance(value, DatabaseLayout):
        return [value.files, value.shared, list(value.fixed.items()), value.borrowed]
    if isinstance(value, Glob):
        return value.text
    raise TypeError(type(value))
