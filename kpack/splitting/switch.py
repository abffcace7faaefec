"""Draft the switch of a release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpack.errors import KpackError
from kpack.io.data import Memory
from kpack.output.writer import Draft, Writer
from kpack.release.host_groups import with_markers
from kpack.release.metadata import default_keys, extra_name
from kpack.release.switch import Switch
from kpack.release.switch_plan import SwitchPlan, plan_switch
from kpack.release.versions import newest_build
from kpack.splitting.options import SplitOptions
from kpack.splitting.release import ReleasePlan
from kpack.wheels.members import Stamp
from kpack.wheels.names import WheelName
from kpack.wheels.paths import SDIST_SUFFIX

# With a fixed time, two runs that agree on the switch write the same bytes.
_STAMP = Stamp((1980, 1, 1, 0, 0, 0))


@dataclass(frozen=True)
class DraftedSwitch:
    """A switch and its files.

    Attributes:
        lines: The requirements of each of its wheels, by version.
        wheels: The draft of each.
        auto: The source distribution, with `--default auto`.
    """

    plan: SwitchPlan
    lines: Mapping[str, Sequence[str]]
    wheels: Mapping[str, Draft]
    auto: Draft | None

    @property
    def drafts(self) -> list[Draft]:
        return [*self.wheels.values(), *filter(None, [self.auto])]


def draft_switch(
    release: ReleasePlan, hosts: Sequence[WheelName], options: SplitOptions, writer: Writer
) -> DraftedSwitch:
    for key in default_keys(options.default):
        if key not in release.extras:
            raise KpackError(
                f"{key} cannot be the default: {hosts[0].stem} has no code for it",
                f"its extras are: {', '.join(map(extra_name, release.extras))}",
            )
    groups, project = release.host_groups, hosts[0].project
    named = Switch.for_release(newest_build(hosts), options.prefix)
    plan = plan_switch(named, groups, options.default)
    switch, wheels, auto = plan.switch, {}, None
    lines = {version: with_markers(needs, groups) for version, needs in plan.required.items()}
    for version, required in lines.items():
        name, files = switch.wheel_name(version), switch.dist_info_files(version, project, required)
        members = writer.finish([], f"{name.stem}.dist-info/", files, _STAMP)
        wheels[version] = Draft(name, "switch", (), members)
    if options.default == "auto":
        # Imported here, so that other runs do not pay for tarfile.
        from kpack.release.auto import auto_sdist

        extras = {key: with_markers(needs, groups) for key, needs in plan.with_kernels.items()}
        content = Memory(auto_sdist(switch, project, extras, options.registry))
        auto = Draft(switch.sdist_stem + SDIST_SUFFIX, "auto", (), (), content)
    return DraftedSwitch(plan, lines, wheels, auto)
