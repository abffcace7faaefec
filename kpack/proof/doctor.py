"""Why does a GPU find no kernel? Follow the loader's rules over what is installed."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from kpack.binary.fatbin import FatBinary
from kpack.data import FileAt
from kpack.errors import KpackError
from kpack.formats.marker import Marker
from kpack.formats.pack import SUFFIX, Pack, read_pack
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId, modes
from kpack.gpus.unknown import UnknownKeys
from kpack.pipeline.device_code import DeviceCode
from kpack.pipeline.environment import installed_code
from kpack.pipeline.loader import find_pack
from kpack.pipeline.wheel_sets import Extras, is_device_wheel, pins
from kpack.pipeline.workers import Workers
from kpack.proof.hip_runtime import check_runtime, search_paths
from kpack.proof.kernels import damaged_pack, kernel_digests
from kpack.results import Finding, Verdict
from kpack.sizes import counted
from kpack.streams import sha256
from kpack.wheels.installed import Package
from kpack.wheels.record import sha256_row


class Doctor:
    def __init__(
        self, packages: Sequence[Package], keys: Sequence[str], registry: Registry, workers: Workers
    ) -> None:
        self._packages, self._keys, self._registry, self._workers = (
            packages,
            keys,
            registry,
            workers,
        )
        self._by_project = {package.project: package for package in packages}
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
        return Verdict(
            not findings,
            tuple(checked),
            self._lookups,
            findings,
            tuple(dict.fromkeys(self._warnings)),
        )

    def _device_wheel(self, device: Package) -> Iterator[Finding]:
        hosts = (
            p for p in self._packages if device.project in Extras(p.metadata, p.manifest).projects
        )
        host = next(hosts, None)
        if host is None:
            self._warnings.append(
                f"{device.name} is installed, but no installed host wheel uses it"
            )
            return
        reinstall = (
            f'run: pip install --force-reinstall --no-deps "{device.project}=={host.version}"'
        )
        same_build = (host.manifest and host.manifest.build) == (
            device.manifest and device.manifest.build
        )
        if not same_build or not any(
            pins(r, host.version) for _, r in device.metadata.requirements()
        ):
            message = f"it is from another build than {host.name} {host.version}; {reinstall}"
            yield Finding("other-build", f"{device.name} {device.version}", message)
            return
        recorded = host.manifest.sha256 if host.manifest else {}
        for row in device.rows:
            path = device.files.get(row.path)
            if path is None and not row.path.endswith(".pyc"):
                yield Finding("missing-file", device.name, f"{row.path} is missing; {reinstall}")
            elif path and row.path.endswith(SUFFIX):
                digest = sha256(FileAt(path).chunks())
                if row.hash.startswith("sha256=") and row != sha256_row(
                    row.path, digest, path.stat().st_size
                ):
                    yield Finding(
                        "damaged-pack", device.name, f"{row.path} is damaged; {reinstall}"
                    )
                elif recorded.get(row.path, digest.hex()) != digest.hex():
                    yield Finding(
                        "other-build",
                        device.name,
                        f"{row.path} is from another build or split; {reinstall}",
                    )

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
        manifest, pin = package.manifest, f"=={package.version}"
        advice = "".join(f"; {line}" for line in code.override_advice(gpu, offered))
        if manifest and manifest.role == "thinned" and gpu not in manifest.gpus:
            reinstall = f'pip install --force-reinstall --no-deps "{package.project}{pin}"'
            thinned = f"it was thinned for {', '.join(manifest.gpus)}, not {gpu}"
            message = f"{thinned}{advice}; for the fat wheel run: {reinstall}"
            yield Finding("other-gpu", package.name, message)
            return
        if missing := sorted(extras.needed_by(gpu) - self._by_project.keys()):
            install = f'pip install "{package.project}[{extras.extra_for(gpu)}]{pin}"'
            yield Finding(
                "missing-pack", package.name, f"{gpu} needs {', '.join(missing)}; run: {install}"
            )
            return
        unserved = []
        for name, binary in code.binaries.items():
            if name in code.databases or not binary.wrappers:
                continue
            served = self._served(package.files[name], binary, gpu)
            self._lookups += sum(served.values())
            if not any(served.values()):
                unserved.append(name)
            elif short := [
                str(device) for device, count in served.items() if count < len(binary.wrappers)
            ]:
                self._warnings.append(
                    f"{package.name}: {name} lacks some kernels on {', '.join(short)}"
                )
        is_offered = gpu in offered or TargetId(SPIRV) in code.targets
        packless = [name for name in unserved if code.binaries[name].is_split]
        own = [
            name
            for name, binary in code.binaries.items()
            if binary.wrappers and name not in code.databases
        ]
        if offered and not is_offered:
            yield Finding(
                "no-code",
                package.name,
                f"it has no code for {gpu}, only for {', '.join(offered)}{advice}",
            )
        elif packless and (unserved == own or not manifest):
            sought = ", ".join(next(iter(code.binaries[packless[0]].markers)).search_paths)
            yield Finding(
                "missing-pack", package.name, f"{packless[0]} finds no pack for {gpu} at {sought}"
            )
        elif unserved and unserved == own:
            yield Finding("no-code", package.name, f"none of its libraries has code for {gpu}")
        elif unserved:
            many = counted(len(unserved), "file")
            self._warnings.append(
                f"{package.name}: {many} without code for {gpu}: {', '.join(unserved)}"
            )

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
