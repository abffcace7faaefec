import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import expand_groups, refuse_conflicts, resolve_keys, split_list
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.results import StrPath


@dataclass(frozen=True)
class CheckResult:
    """`ok` is false when a component can be built for none of the targets."""

    ok: bool
    targets: tuple[str, ...]
    # Why each target that is not in `targets` was dropped.
    dropped: Mapping[str, str]
    warnings: tuple[str, ...]


@os_errors_explained()
def check(
    what: StrPath | Iterable[StrPath],
    *,
    component: str | None = None,
    list_name: str | None = None,
    registry: RegistryFiles = None,
) -> CheckResult:
    """Check a target list, or the keys in wheels, and give the effective list."""
    known = load_registry(registry)
    given = [os.fspath(part) for part in ([what] if isinstance(what, str | os.PathLike) else what)]
    if list_name is not None and component is None:
        raise KpackError(f"the list '{list_name}' belongs to a component: name it with --component")
    if any(map(_names_a_wheel, given)):
        # Imported here, so that checking a list loads no heavy library.
        from kpack.pipeline.wheel_targets import wheel_targets

        targets = wheel_targets(map(Path, given), known)
    else:
        targets = _listed_targets(split_list(given), component, list_name, known)
    warnings = tuple(
        f"some compilers, clang 22 among them, refuse {target}"
        for target in targets
        if target.flags and {*target.features} & {*known.nodes[target.processor].disputed_features}
    )
    if component is None:
        return CheckResult(True, tuple(map(str, targets)), {}, warnings)
    supported = known.component_list(component, list_name or "supported")
    kept = tuple(str(target) for target in targets if str(target) in supported)
    title = f"{component.lower()}'s {list_name or 'supported'} list"
    dropped = {
        str(t): _reason(t, supported, title, known) for t in targets if str(t) not in supported
    }
    return CheckResult(bool(kept), kept, dropped, warnings)


def _names_a_wheel(text: str) -> bool:
    is_folder = os.path.isdir(text) and any(Path(text).glob("*.dist-info"))
    return text.endswith(".whl") or "/" in text or is_folder


def _listed_targets(
    words: list[str], component: str | None, list_name: str | None, registry: Registry
) -> list[TargetId]:
    if "all" in words and component is None:
        raise KpackError("'all' stands for a component's whole list: name it with --component")
    expanded: list[str] = []
    for word in words:
        if component and word == "all":
            expanded += registry.component_list(component, list_name)
        else:
            expanded.append(word)
    targets = expand_groups(resolve_keys(expanded, registry), registry)
    # A component's own list may name a GPU both with and without features.
    if words != ["all"]:
        refuse_conflicts(targets)
    return targets


def _reason(target: TargetId, supported: tuple[str, ...], title: str, registry: Registry) -> str:
    node = registry.nodes.get(target.processor)
    relevant = (target.processor, node and node.generic)
    instead = [text for text in supported if parse_target_id(text).processor in relevant]
    return f"not in {title}, which has {', '.join(instead)}" if instead else f"not in {title}"
