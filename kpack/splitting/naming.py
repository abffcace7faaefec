"""The tag in a pack's name, which keeps two releases' device wheels from owning one file."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Set
from dataclasses import fields, is_dataclass

from kpack.gpus.globs import Glob
from kpack.gpus.layouts import DatabaseLayout
from kpack.gpus.registry import Registry
from kpack.loaders.interface import Loader
from kpack.splitting.options import SplitOptions
from kpack.wheels.names import WheelName

_RELEASE_TAG_DIGITS = 12


def release_tag(host: WheelName, options: SplitOptions, code_names: Iterable[str]) -> str:
    """Return the tag for the device files of `host` whose content has the hashes `code_names`.

    If two projects owned one path, uninstalling the old one would delete the new one's file. So the
    tag covers the version, the build tag and every option. It covers nothing of the release's other
    hosts, so that one can be added later.
    """
    facts = [host.release, host.build, options, sorted(set(code_names))]
    text = json.dumps(facts, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:_RELEASE_TAG_DIGITS]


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
