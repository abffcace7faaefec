"""List the targets that wheels have code for."""

from collections.abc import Iterable
from pathlib import Path

from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.pipeline.device_code import DeviceCode, refuse_unknown
from kpack.pipeline.session import Resources


def wheel_targets(paths: Iterable[Path], registry: Registry) -> list[TargetId]:
    """The targets in `paths`, which are refused for the same keys as by `split`."""
    rules, codes = DatabaseRules(), []
    for path in paths:
        with Resources().session() as session:
            codes.append(DeviceCode.of(session.scan(session.open(path)), rules, registry))
    refuse_unknown(codes, registry)
    targets: set[TargetId] = set()
    for code in codes:
        code.refuse_invalid_targets()
        targets |= code.targets
        targets |= {TargetId(key) for key in code.databases.values() if key in registry.gpus}
    order = [*registry.nodes, SPIRV]
    return sorted(targets, key=lambda target: (order.index(target.processor), target))
