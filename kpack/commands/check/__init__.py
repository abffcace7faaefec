"""`kpack check`: check a target list before compiling, or the targets in what was built."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kpack.diagnostics.notices import Notice, notice
from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import expand_groups, read_list, refuse_conflicts, resolve_keys, split_list
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.gpus.target_id import TargetId, parse_target_id
from kpack.results import StrPath


@dataclass(frozen=True)
class CheckResult:
    """What `check` found.

    Attributes:
        ok: False if the component can be built for none of the targets.
        targets: The effective list: groups expanded, and only what the component supports.
        dropped: Each target that the component does not support, with the reason.
        notices: The warnings, each with its kind.
    """

    ok: bool
    targets: tuple[str, ...]
    dropped: Mapping[str, str]
    notices: tuple[Notice, ...]


@os_errors_explained()
def check(
    what: StrPath | Iterable[StrPath],
    *,
    component: str | None = None,
    list_name: str | None = None,
    registry: RegistryFiles = None,
) -> CheckResult:
    """Check a target list, or the targets in built code, and return the effective list.

    Args:
        what: A target list; or wheels, folders and binaries. Text that could be either is a list.
        component: A ROCm component, such as `tensile`. Targets that it lacks are dropped.
        list_name: Which of the component's lists to compare with. The default is `supported`.
        registry: Files that add to the target registry.
    """
    known = load_registry(registry)
    given = [what] if isinstance(what, str | os.PathLike) else list(what)
    if list_name is not None and component is None:
        raise KpackError(f"the list '{list_name}' belongs to a component: name it with --component")

    notices: list[Notice] = []
    if any(_is_path(part, known) for part in given):
        _refuse_lists([part for part in given if not _is_path(part, known)], known)
        # Imported here, so that checking a list loads no heavy library.
        from kpack.commands.check.built import built_targets

        targets, notices = built_targets([Path(part) for part in given], known)
    else:
        entries = read_list([str(part) for part in given], known)
        targets = _listed_targets(entries, component, list_name, known)
    notices += _disputed_features(targets, known)

    dropped = {}
    if component is not None:
        dropped = _unsupported(targets, component, list_name or "supported", known)
    kept = tuple(str(target) for target in targets if str(target) not in dropped)
    ok = component is None or bool(kept)
    return CheckResult(ok, kept, dropped, tuple(notices))


def _is_path(part: StrPath, registry: Registry) -> bool:
    if not isinstance(part, str) or part.endswith(".whl"):
        return True
    if not os.path.exists(part):
        return "/" in part and not _is_list(part, registry)  # MI250X/MI250 is a GPU's name.
    # Build folders are often named after their target. `./gfx1100` names the folder.
    return part not in ("all", "auto", "native") and not _is_list(part, registry)


def _refuse_lists(others: list[StrPath], registry: Registry) -> None:
    """Raise if a target list was given beside paths, as if to ask whether they support it."""
    for text in map(str, others):
        if not os.path.exists(text) and _is_list(text, registry):
            raise KpackError(
                f"'{text}' is a target list, and check takes either lists or paths",
                "give only the paths, to print the targets that they have code for",
            )


def _is_list(text: str, registry: Registry) -> bool:
    try:
        resolve_keys(split_list(text), registry)
    except KpackError:
        return False
    return True


def _listed_targets(
    entries: list[str], component: str | None, list_name: str | None, registry: Registry
) -> list[TargetId]:
    expanded: list[str] = []
    for entry in entries:
        if entry != "all":
            expanded.append(entry)
        elif component is not None:
            expanded += registry.component_list(component, list_name)
        else:
            raise KpackError("'all' stands for a component's whole list: name it with --component")
    targets = expand_groups(resolve_keys(expanded, registry), registry)
    # A component's own list may name a GPU both with and without features.
    if entries != ["all"]:
        refuse_conflicts(targets)
    return targets


def _disputed_features(targets: list[TargetId], registry: Registry) -> list[Notice]:
    notices = []
    for target in targets:
        node = registry.nodes.get(target.processor)
        if node and set(target.features).intersection(node.disputed_features):
            message = f"some compilers, clang 22 among them, refuse {target}"
            notices.append(notice("disputed-feature", message))
    return notices


def _unsupported(
    targets: list[TargetId], component: str, list_name: str, registry: Registry
) -> dict[str, str]:
    """Return each of `targets` that is not in the component's list, with the reason."""
    supported = registry.component_list(component, list_name)
    reasons = {}
    for target in targets:
        if str(target) in supported:
            continue
        reason = f"not in {component.lower()}'s {list_name} list"
        node = registry.nodes.get(target.processor)
        related = (target.processor, node.generic if node else None)
        if instead := [text for text in supported if parse_target_id(text).processor in related]:
            reason += f", which has {', '.join(instead)}"
        reasons[str(target)] = reason
    return reasons
