"""Make an upgrade safe that moves a database file from one device project to another.

pip keeps a project that nothing requires any more, and uninstalling or upgrading a project deletes
every path that its old version had, whoever wrote there last. But pip upgrades a wheel's
requirements before the wheel. So the file's new wheel requires, or *follows*, its old project. If
that project has nothing left to hold, it gets an empty wheel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kpack.gpus.division import chain_to_root
from kpack.gpus.registry import Registry
from kpack.release.grouping import node_of
from kpack.release.metadata import DeviceWheel
from kpack.release.previous import EarlierWheel


def with_predecessors(
    wheels: Sequence[DeviceWheel],
    family_projects: Mapping[str, str],
    earlier: Sequence[EarlierWheel],
    registry: Registry,
) -> list[DeviceWheel]:
    """Return `wheels`, each with the projects that it follows, after the empty wheels of those.

    Args:
        family_projects: The project of each family whose parts are to follow it. Any release may
            have had one wheel for the family, so this needs no knowledge of the last one.
        earlier: The last release's device projects, if they are known.
    """
    live = {wheel.project for wheel in wheels}
    before = {wheel.project: wheel for wheel in earlier}
    groups = {project: family for family, project in family_projects.items()}
    groups |= {old.project: old.group for old in earlier}
    linked = []
    for wheel in wheels:
        above = [key for key in chain_to_root(node_of(wheel.group), registry) if key != wheel.group]
        follows = [family_projects[key] for key in above if key in family_projects]
        for old in earlier:
            if set(old.gpus).isdisjoint(wheel.gpus):
                continue
            was_parted = old.group in above and _may_have_taken(before.get(wheel.project), old)
            if old.project not in live or was_parted:
                follows.append(old.project)
        linked.append(replace(wheel, follows=tuple(dict.fromkeys(follows))))
    followed = dict.fromkeys(project for wheel in linked for project in wheel.follows)
    empty = [DeviceWheel(one, groups[one], (), ()) for one in followed if one not in live]
    return [*empty, *linked]


def _may_have_taken(own: EarlierWheel | None, larger: EarlierWheel) -> bool:
    """Whether files have moved from `larger` to a wheel that was `own` in the last release.

    An earlier move still counts, because users skip releases.
    """
    return own is None or own.is_empty or larger.project in own.follows
