"""Why does a GPU find no kernel? Follow the loader's rules over what is installed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from kpack.binary.fatbin import FatBinary
from kpack.errors import KpackError
from kpack.formats.marker import Marker
from kpack.formats.pack import Pack, read_pack
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId, modes
from kpack.gpus.unknown import UnknownKeys
from kpack.io.data import FileAt
from kpack.io.workers import Workers
from kpack.pipeline.device_code import DeviceCode
from kpack.pipeline.environment import installed_code
from kpack.pipeline.loader import find_pack
from kpack.proof.installed_devices import check_device, reinstall_command
from kpack.proof.installed_runtime import check_runtime, search_paths
from kpack.proof.kernels import damaged_pack, kernel_digests
from kpack.results import Finding, Verdict
from kpack.sizes import counted
from kpack.wheel_sets import Extras, is_device_wheel
from kpack.wheels.installed import Package


class Doctor:
    def __init__(
        self, packages: Sequence[Package], keys: Sequence[str], registry: Registry, workers: Workers
    ) -> None:
        self._packages, self._keys = packages, keys
        self._registry, self._workers = registry, workers
        self._projects = {package.project for package in packages}
        self._findings: list[Finding] = []
        self._warnings: list[str] = []
        self._lookups = 0
        self._open_pack = cache(self._read_pack)

    def examine(self) -> Verdict:
        rules, checked, split = DatabaseRules(), [], []
        for package in self._packages:
            if is_device_wheel(package.metadata, package.manifest):
                self._findings += self._device_wheel(package)
                continue
            try:
                code = installed_code(package, rules, self._registry)
            except KpackError as error:
                self._findings.append(Finding("unreadable", package.name, error.lines[0]))
                continue
            if code.binaries or code.databases or package.manifest:
                checked.append(package.name)
                self._findings += self._package(package, code)
            if any(binary.is_split for binary in code.binaries.values()):
                split.append(package)
        if split:
            self._findings += check_runtime(split, self._packages, self._warnings)
        if not checked:
            self._warnings.append("no installed package has GPU code")
        findings = tuple(dict.fromkeys(self._findings))
        warnings = tuple(dict.fromkeys(self._warnings))
        return Verdict(not findings, tuple(checked), self._lookups, findings, warnings)

    def _device_wheel(self, device: Package) -> Iterable[Finding]:
        for host in self._packages:
            if device.project in Extras(host.metadata, host.manifest).projects:
                return check_device(device, host)
        self._warnings.append(f"{device.name} is installed, but no installed host wheel uses it")
        return ()

    def _package(self, package: Package, code: DeviceCode) -> Iterator[Finding]:
        unknown, extras = UnknownKeys(self._registry), Extras(package.metadata, package.manifest)
        code.report_unknown(unknown)
        if unknown.keys:
            self._warnings.append(
                f"{package.name} has code for unknown GPUs: {', '.join(unknown.keys)}"
            )
        offered = (
            package.manifest.gpus if package.manifest else extras.gpus(self._registry) or code.gpus
        )
        for key in self._keys:
            members = self._registry.members(key)
            for gpu in [gpu for gpu in members if gpu in offered] or members:
                yield from self._gpu(package, code, extras, gpu, offered)

    def _gpu(
        self, package: Package, code: DeviceCode, extras: Extras, gpu: str, offered: Sequence[str]
    ) -> Iterator[Finding]:
        manifest = package.manifest
        advice = "".join(f"; {line}" for line in code.override_advice(gpu, offered))
        if manifest and manifest.role == "thinned" and gpu not in manifest.gpus:
            reinstall = reinstall_command(package.project, package.version)
            thinned = f"it was thinned for {', '.join(manifest.gpus)}, not {gpu}"
            message = f"{thinned}{advice}; for the fat wheel run: {reinstall}"
            yield Finding("other-gpu", package.name, message)
        elif missing := sorted(extras.needed_by(gpu) - self._projects):
            requirement = f"{package.project}[{extras.extra_for(gpu)}]=={package.version}"
            message = f'{gpu} needs {", ".join(missing)}; run: pip install "{requirement}"'
            yield Finding("missing-pack", package.name, message)
        elif offered and gpu not in offered and TargetId(SPIRV) not in code.targets:
            message = f"it has no code for {gpu}, only for {', '.join(offered)}{advice}"
            yield Finding("no-code", package.name, message)
        else:
            yield from self._libraries(package, code, gpu)

    def _libraries(self, package: Package, code: DeviceCode, gpu: str) -> Iterator[Finding]:
        own = {name: binary for name, binary in code.libraries.items() if binary.wrappers}
        unserved = []
        for name, binary in own.items():
            served = self._served(package.files[name], binary, gpu)
            self._lookups += sum(served.values())
            if not any(served.values()):
                unserved.append(name)
            elif short := [str(mode) for mode, n in served.items() if n < len(binary.wrappers)]:
                modes_text = ", ".join(short)
                self._warnings.append(f"{package.name}: {name} lacks some kernels on {modes_text}")
        packless = [name for name in unserved if own[name].is_split]
        none_served = len(unserved) == len(own)
        if packless and (none_served or not package.manifest):
            sought = ", ".join(own[packless[0]].markers[0].search_paths)
            message = f"{packless[0]} finds no pack for {gpu} at {sought}"
            yield Finding("missing-pack", package.name, message)
        elif unserved and none_served:
            yield Finding("no-code", package.name, f"none of its libraries has code for {gpu}")
        elif unserved:
            lack = f"{counted(len(unserved), 'file')} without code for {gpu}"
            self._warnings.append(f"{package.name}: {lack}: {', '.join(unserved)}")

    def _served(self, path: Path, binary: FatBinary, gpu: str) -> dict[TargetId, int]:
        """How many wrappers find code, in each of the GPU's modes."""
        registry, served = self._registry, {}
        # The runtime starts from the path that the system mapped, with links resolved.
        folder = path.resolve().parent.as_posix()
        for device in modes(gpu, registry.nodes[gpu].features):
            candidates = registry.candidates(device)
            hits = {
                m: find_pack(search_paths(m), folder, candidates, self._open_pack)
                for m in binary.markers
            }
            served[device] = sum(
                bool((hit := hits[w.content]) and hit.kernel(w.content.key(w.index)))
                if isinstance(w.content, Marker)
                else bool(w.content and registry.pick(w.content.code_objects, device))
                for w in binary.wrappers
            )
        return served

    def _read_pack(self, path: str) -> Pack | None:
        if not os.path.isfile(path):
            return None
        try:
            pack = read_pack(FileAt(Path(path)), path)
        except KpackError as error:
            self._findings.append(damaged_pack(path, error))
            return None
        outcomes = kernel_digests(pack.distinct_kernels(), self._workers).values()
        self._findings += sorted((o for o in outcomes if isinstance(o, Finding)), key=str)
        return pack
