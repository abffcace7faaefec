"""Decide what each version of a switch requires, and which versions each extra accepts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kpack.release.host_groups import HostGroup, Need, extra_keys, with_markers
from kpack.release.metadata import default_keys
from kpack.release.switch import Switch


class SwitchPlan(NamedTuple):
    """A switch with its contents. Extras are named by their registry key, or `all`.

    Attributes:
        required: What each of its wheels requires, by version, lowest first.
        lines: The same, as lines of METADATA.
        narrowing: Each extra's requirement on the switch. One that names the default has none.
        chosen: The version that an installer picks for each extra.
        auto_lines: With `auto`, each extra's lines, or all where that has no GPU's code.
    """

    switch: Switch
    required: Mapping[str, Sequence[Need]]
    lines: Mapping[str, Sequence[str]]
    narrowing: Mapping[str, str]
    chosen: Mapping[str, str]
    auto_lines: Mapping[str, Sequence[str]]


def plan_switch(named: Switch, groups: Sequence[HostGroup], default: str) -> SwitchPlan:
    """Give `named` a version for each distinct set of wheels that an extra names."""
    wanted = {key: _with_kernels([key], groups) for key in extra_keys(groups)}
    contents = {key: frozenset(needs) for key, needs in wanted.items()}
    first_keys: dict[frozenset[Need], str] = {}
    for key, content in contents.items():
        first_keys.setdefault(content, key)
    del first_keys[contents["all"]]
    # Installers prefer the highest version that they may take, so the smallest sets come last.
    keys = sorted(first_keys.values(), key=lambda key: -len(contents[key]))
    switch = replace(named, sets=tuple(keys))

    below_default = {switch.lowest: "all", **switch.narrowed}
    required = {version: wanted[key] for version, key in below_default.items()}
    required[switch.default] = _with_kernels(default_keys(default), groups)
    narrowing, chosen = {}, {}
    for key, content in contents.items():
        accepted = [version for version, held in below_default.items() if contents[held] >= content]
        if content == frozenset(required[switch.default]):
            chosen[key] = switch.default
            if default == "auto":  # whoever names an extra wants no guess about the machine
                narrowing[key] = switch.accepting([*accepted, switch.default])
        else:
            chosen[key], narrowing[key] = accepted[-1], switch.accepting(accepted)
    lines = {version: with_markers(needs, groups) for version, needs in required.items()}
    auto_lines = {}
    if default == "auto":
        auto_lines = {key: with_markers(needs, groups) for key, needs in wanted.items()}
    return SwitchPlan(switch, required, lines, narrowing, chosen, auto_lines)


def _with_kernels(keys: Iterable[str], groups: Sequence[HostGroup]) -> Sequence[Need]:
    """Return what the extras `keys` require. Hosts with no code for them get all that they have."""
    needs: list[Need] = []
    for group in groups:
        served = [key for key in keys if group.has_kernels_for(key)]
        for key in served or ["all"]:
            needs += group.needs(key)
    return tuple(dict.fromkeys(needs))
