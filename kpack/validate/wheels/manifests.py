"""Check that a host's `kpack.json` is correct: `doctor` and `merge` rely on it."""

from collections.abc import Iterator
from dataclasses import replace

from kpack.formats.manifest import FILE_NAME, Manifest
from kpack.io.streams import sha256
from kpack.loaders import LOADERS, loader_of_binary
from kpack.release.versions import device_version
from kpack.release.wheel_sets import is_among
from kpack.validate.wheels.subject import Subject


def check_host_manifest(subject: Subject) -> None:
    manifest = subject.manifest
    if manifest is None:
        return
    for name in (*manifest.sha256, *manifest.excluded):
        if name not in subject.files:
            subject.add("missing-file", f"{name} is in none of the wheels")
    if manifest.source_sha256 and subject.original:
        files = subject.original.wheel.input_files
        if sorted(sha256(file.chunks()).hex() for file in files) != list(manifest.source_sha256):
            subject.report.skip(
                "the SHA-256 that is recorded for the fat wheel: it is of another file"
            )
    if not subject.is_copy:
        expected = _true_host if manifest.role == "host" else _true_thinned
        subject.add_each("manifest", differences(manifest, expected(subject, manifest)))


def differences(found: Manifest, expected: Manifest) -> Iterator[str]:
    for name in found.stored_fields:
        if getattr(found, name) != getattr(expected, name):
            yield f"{FILE_NAME} is wrong about '{name}'"


def _true_host(subject: Subject, found: Manifest) -> Manifest:
    """Correct `found` where the wheels can tell. The METADATA checks cover its other fields."""
    name = subject.wheels.host.name
    hashed = {*subject.split, *subject.readers, *subject.pack_files, *subject.loaders}
    # A missing file is reported elsewhere.
    hashed.update(_rewritten(subject), found.sha256.keys() - subject.files.keys())
    is_auto = found.default == "auto"
    has_switch = found.default != "none" and found.conventions.default_by != "pins"
    own_version = device_version(name) if name.build else ""
    loaders = [loader_of_binary(binary).name for binary in subject.split.values()] or list(LOADERS)
    return replace(
        found,
        gpus=_true_gpus(subject, found),
        sha256={listed: found.sha256.get(listed, "") for listed in hashed},
        keys=(),
        host="",
        follows=(),
        never_served=(),
        fat_wheel="",
        device_version=found.device_version if found.hosts_differ else own_version,
        tag=name.tag,
        release_tags=tuple(sorted({*found.release_tags, name.tag})),
        shared_by=found.shared_by if is_among(subject.wheels.host, found.shared_by) else (),
        auto=found.auto if is_auto and not has_switch else "",
        auto_sha256=found.auto_sha256 if is_auto else "",
        switch=(found.switch or "missing") if has_switch else "",
        switch_base=found.switch_base if has_switch else "",
        switch_sets=found.switch_sets if has_switch else (),
        loader=found.loader if found.loader in loaders else loaders[0],
    )


def _true_thinned(subject: Subject, found: Manifest) -> Manifest:
    # A merge of some device wheels writes such a manifest too, without hashes.
    rewritten = _rewritten(subject) if found.sha256 else []
    hashes = {name: found.sha256.get(name, "") for name in {*found.sha256, *rewritten}}
    gpus = set(_true_gpus(subject, found))
    # Thinning keeps code only for the GPUs that it lists, and what those can fall back on.
    meant = {*gpus, *found.never_served}.intersection(subject.registry.gpus)
    fallbacks = {other for gpu in meant for other in subject.registry.nodes[gpu].runs_code_of}
    for name in rewritten:
        for target in subject.host.target_counts[name]:
            users = subject.registry.gpus_running([target])
            if gpus.isdisjoint(users) and target.processor not in fallbacks:
                gpus.update(users)
    ordered = subject.registry.ordered(gpus)
    served = {*ordered, *(subject.original.servable_gpus if subject.original else ())}
    never = subject.registry.ordered(set(found.never_served) - served)
    expected = Manifest("thinned", ordered, True, sha256=hashes, never_served=never)
    return replace(expected, fat_wheel=found.fat_wheel, index_url=found.index_url)


def _true_gpus(subject: Subject, found: Manifest) -> tuple[str, ...]:
    """Return the manifest's GPUs, without any that the fat wheel did not support."""
    gpus = set(found.gpus)
    if subject.original and found.conventions.lists_served_gpus:
        gpus.intersection_update(subject.original.servable_gpus)
    return subject.registry.ordered(gpus)


def _rewritten(subject: Subject) -> list[str]:
    """List the binaries that differ from the fat wheel's. Empty if that was not given."""
    before = subject.original.sha256 if subject.original else {}
    host = subject.host
    return [
        name for name in host.binaries if before.get(name, host.sha256[name]) != host.sha256[name]
    ]
