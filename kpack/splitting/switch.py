"""Draft the switch of a release."""

from collections.abc import Mapping, Sequence

from kpack.errors import KpackError
from kpack.io.data import Memory
from kpack.output.writer import Draft, Writer
from kpack.release.metadata import default_keys, default_lines, extra_name
from kpack.release.switch import WHEEL_POSITIONS, Switch
from kpack.splitting.options import SplitOptions
from kpack.wheels.members import Stamp
from kpack.wheels.names import WheelName
from kpack.wheels.paths import SDIST_SUFFIX

# With a fixed time, two runs that agree on the switch write the same bytes.
_STAMP = Stamp((1980, 1, 1, 0, 0, 0))


def draft_switch(
    switch: Switch,
    host: WheelName,
    extras: Mapping[str, Sequence[str]],
    options: SplitOptions,
    writer: Writer,
) -> list[Draft]:
    """Draft the switch's wheels, followed by the source distribution for `--default auto`."""
    for key in default_keys(options.default):
        if key not in extras:
            raise KpackError(
                f"{key} cannot be the default: {host.stem} has no code for it",
                f"its extras are: {', '.join(map(extra_name, extras))}",
            )
    default, drafts = default_lines(extras, options.default), []
    for position in WHEEL_POSITIONS:
        name = switch.wheel_name(position)
        files = switch.dist_info_files(position, host.project, default)
        members = writer.finish([], f"{name.stem}.dist-info/", files, _STAMP)
        drafts.append(Draft(name, "switch", (), members))
    if options.default == "auto":
        # Imported here, so that other runs do not pay for tarfile.
        from kpack.release.auto import auto_sdist

        content = Memory(auto_sdist(switch, host.project, extras, options.registry))
        drafts.append(Draft(switch.sdist_stem + SDIST_SUFFIX, "auto", (), (), content))
    return drafts
