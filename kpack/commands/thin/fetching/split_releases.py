"""Refuse a wheel that its publisher has split, and say what to install instead."""

import shlex

from kpack.errors import KpackError
from kpack.io.urls import Url
from kpack.release.wheel_sets import Extras
from kpack.thinning.options import ThinOptions
from kpack.wheels.reader import Wheel


def refuse_split_release(wheel: Wheel, index: Url | None, options: ThinOptions) -> None:
    extras, registry = Extras(wheel.metadata, wheel.manifest), options.registry
    if not extras.projects:
        return
    wanted: list[str | None] = []
    for key in ["all"] if options.keeps_every_gpu else options.choice.keys:
        keys = [key] if key == "all" or extras.needed_by(key) else registry.members(key)
        wanted += [extras.extra_for(one) for one in keys if extras.needed_by(one)]
    headline = f"{wheel.path.name} is already split, so there is nothing to thin"
    if not wanted:
        raise KpackError(
            headline,
            f"it has no code for {', '.join(options.choice.keys)}",
            f"it has an extra for: {', '.join(extras.gpus(registry))}",
        )
    names = ",".join(dict.fromkeys(filter(None, wanted)))
    command = f'pip install "{wheel.name.project}[{names}]=={wheel.name.version}"'
    if index:
        command += f" --index-url {shlex.quote(str(index))}"
    raise KpackError(headline, "to download only your GPUs' code, run:", f"  {command}")
