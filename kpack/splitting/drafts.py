"""Draft every output of a release, and check the sizes, before anything is written."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kpack.diagnostics.notices import Notice
from kpack.errors import KpackError
from kpack.io.data import Memory
from kpack.io.streams import sha256
from kpack.output.writer import Draft, Writer
from kpack.release import pypi
from kpack.release.metadata import SplitMetadata
from kpack.release.switch_plan import SwitchPlan
from kpack.sizes import format_size
from kpack.splitting.device_sets import DeviceSet
from kpack.splitting.device_wheels import draft_device_wheel
from kpack.splitting.hosts import draft_hosts
from kpack.splitting.options import SplitOptions
from kpack.splitting.preparing import PreparedWheel
from kpack.splitting.release import ReleasePlan
from kpack.wheels.members import Stamp
from kpack.wheels.names import WheelName
from kpack.wheels.paths import SDIST_SUFFIX

# With a fixed time, two runs that agree on the switch write the same bytes.
_SWITCH_STAMP = Stamp((1980, 1, 1, 0, 0, 0))
# What a device wheel and the switch take besides the GPU's files.
_ONE_WHEEL_BYTES = 2500


class Batch(NamedTuple):
    """Drafts that are written together."""

    wheels: Sequence[PreparedWheel]  # the inputs that they come from; data is copied from the first
    names: Sequence[WheelName | str]
    drafts: Callable[[], Sequence[Draft]]  # loads them from scratch space


class Downloads(NamedTuple):
    """The bytes that the users of one host download."""

    plain: int  # with no extra; under `--default auto`, the most that it can be
    by_key: dict[str, int]  # with each extra, by its registry key or `all`
    by_target: int  # the estimated largest download for one GPU under `--by target`


class DraftedRelease:
    """Everything that will be written for one name and version.

    Attributes:
        batches: The drafts, in upload order: device wheels, the switch, and the hosts last.
        pypi_notices: For each input, why PyPI would refuse its host or its device wheels.
    """

    def __init__(self, plan: ReleasePlan, options: SplitOptions, writer: Writer) -> None:
        self.plan, self._options, self._writer = plan, options, writer
        self.batches: list[Batch] = []
        self.downloads: dict[PreparedWheel, Downloads] = {}
        self.pypi_notices: dict[PreparedWheel, list[Notice]] = {fat: [] for fat in plan.hosts}
        self._hosts: list[Batch] = []
        self._switch = self._draft_switch(plan.switch) if plan.switch else {}
        for devices, metadata in plan.sets.items():
            self._draft_set(devices, metadata)
        if self._switch:
            self.batches.append(self._batch(plan.hosts, list(self._switch.values())))
        if not plan.sets:
            for fat in plan.wheels:
                members = tuple(item.member for item in fat.contents().items.values())
                self._add_host(fat, [Draft(fat.name, "copy", (), members, fat.wheel.archive)], [])
        self.batches += self._hosts

    def _batch(self, wheels: Sequence[PreparedWheel], drafts: Sequence[Draft]) -> Batch:
        return Batch(wheels, [draft.name for draft in drafts], self._writer.scratch.park(drafts))

    def _draft_switch(self, plan: SwitchPlan) -> dict[str, Draft]:
        """Draft the file of each version of the switch."""
        switch, project, drafts = plan.switch, self.plan.wheels[0].name.project, {}
        for version, lines in plan.lines.items():
            name = switch.wheel_name(version)
            files = switch.dist_info_files(version, project, lines)
            members = self._writer.finish([], f"{name.stem}.dist-info/", files, _SWITCH_STAMP)
            drafts[version] = Draft(name, "switch", (), members)
        if self._options.default == "auto":
            # Imported here, so that other runs do not pay for tarfile.
            from kpack.release.auto import auto_sdist

            content = Memory(auto_sdist(switch, project, plan.auto_lines, self._options.registry))
            drafts[switch.auto] = Draft(switch.sdist_stem + SDIST_SUFFIX, "auto", (), (), content)
        return drafts

    def _draft_set(self, devices: DeviceSet, metadata: SplitMetadata) -> None:
        """Draft the device wheels of one set, and its hosts."""
        files, limit, wheels = devices.files(), self._options.max_size, {}
        for planned in metadata.wheels:
            wheel = draft_device_wheel(planned, metadata, devices, files, self._writer)
            what = f"{devices.hosts[0].path.name}: {planned.group} alone"
            _refuse_if_larger(wheel, limit, what, "Raise --max-size, or try --effort small")
            wheels[metadata.pin(planned)] = wheel
        self.batches.append(self._batch(devices.hosts, list(wheels.values())))
        sdists = [draft.archive for draft in self._switch.values() if draft.role == "auto"]
        auto_sha256 = sha256(sdists[0].chunks()).hex() if sdists else ""
        for fat in devices.hosts:
            hosts = draft_hosts(fat, devices, self.plan, auto_sha256, self._options, self._writer)
            self._add_host(fat, hosts, list(wheels.values()))
            self.downloads[fat] = self._count_downloads(hosts[0], wheels, devices)

    def _add_host(self, fat: PreparedWheel, hosts: list[Draft], devices: list[Draft]) -> None:
        """Add the drafts of a host and of any variant, given those of its device wheels."""
        for host in hosts:
            advice = "Try --effort small, or give the host its own --max-host-size"
            limit = self._options.max_host_size
            _refuse_if_larger(host, limit, f"the host wheel {host.name}", advice)
        self._hosts.append(self._batch([fat], hosts))
        if not self._options.unpacked:
            self.pypi_notices[fat] += pypi.version_notices(fat.name)
            for wheel in (hosts[0], *devices):
                unpacked = sum(member.size for member in wheel.members)
                self.pypi_notices[fat] += pypi.file_notices(str(wheel.name), wheel.size, unpacked)

    def _count_downloads(
        self, host: Draft, wheels: dict[str, Draft], devices: DeviceSet
    ) -> Downloads:
        """Add up what each way of installing `host` downloads. `wheels` are by their pins."""
        metadata, plan = self.plan.sets[devices], self.plan.switch

        def total(own: Sequence[str], key: str | None) -> int:
            size, required = host.size, set(own)
            if plan:
                version = plan.chosen[key] if key else plan.switch.default
                size += self._switch[version].size
                needs = plan.required[version]
                required.update(line for line, hosts in needs if metadata in hosts.metadata)
            return size + sum(wheels[pin].size for pin in required if pin in wheels)

        return Downloads(
            plain=total([], None),
            by_key={key: total(required, key) for key, required in metadata.extras().items()},
            by_target=host.size + _ONE_WHEEL_BYTES + max(devices.own_bytes.values(), default=0),
        )


def _refuse_if_larger(wheel: Draft, limit: int | None, what: str, advice: str) -> None:
    if limit is not None and wheel.size > limit:
        needed = f"{format_size(wheel.size)} ({wheel.size:,} bytes)"
        raise KpackError(
            f"{what} needs {needed}, past the budget of {format_size(limit)}",
            f"nothing was written. {advice}",
        )
