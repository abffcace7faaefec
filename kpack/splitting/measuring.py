"""Gather the sizes from which one wheel's layout is planned."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kpack.gpus.databases import Database
from kpack.loaders.interface import MovingBundles
from kpack.loaders.native.listings import users_by_processor
from kpack.release.layout import Sizes, database_key
from kpack.scan.inventory import Inventory
from kpack.wheels.reader import Wheel

# Upper bounds for a device wheel's metadata (without licences) and for one member's overhead.
_METADATA_BYTES, _MEMBER_BYTES = 4000, 130


def wheel_sizes(
    inventory: Inventory[Wheel],
    binaries: Mapping[str, MovingBundles],
    databases: Mapping[str, Database],
    gpus: Sequence[str],
    has_plain_packs: bool = False,
) -> Sizes:
    """Count the code of `binaries` and the `databases` that `gpus` need. No pack is tried yet."""
    wheel, registry = inventory.wheel, inventory.registry
    bundles = {bundle for moving in binaries.values() for bundle in moving if bundle}
    users = users_by_processor((bundle.code_objects for bundle in bundles), gpus, registry)
    code: Counter[str] = Counter()
    for bundle in bundles:
        for target, entry in bundle.code_objects.items():
            code[target.processor] += entry.size

    by_database: Counter[Database] = Counter()
    for name, database in databases.items():
        # Its name is in both ZIP headers, and in RECORD.
        by_database[database] += wheel.members[name].stored.size + _MEMBER_BYTES + 3 * len(name)
    files: Counter[str] = Counter()
    for database, size in by_database.items():
        if readers := set(database.gpus).intersection(gpus):
            key = database_key(database, readers, registry)
            files[key] += size
            users.setdefault(key, set()).update(readers)

    stored_code = sum(_stored_code(name, inventory) for name in binaries)
    licences = sum(member.stored.size for member in wheel.dist_info_members.values())
    return Sizes(
        files=files,
        users=users,
        code=code,
        host=max(wheel.size - by_database.total() - stored_code, 0),
        empty_wheel=_METADATA_BYTES + licences,
        deflate_rate=stored_code / max(code.total(), 1) if has_plain_packs else 0,
    )


def _stored_code(name: str, inventory: Inventory[Wheel]) -> int:
    """Estimate the bytes that the bundles of the binary `name` take in the fat wheel."""
    member, bundles = inventory.wheel.members[name], inventory.binaries[name].bundles.values()
    compressed = sum(bundle.data.size for bundle in bundles if bundle.envelope)
    plain = sum(bundle.data.size for bundle in bundles if not bundle.envelope)
    rest = max(member.stored.size - compressed, 0)
    return min(compressed, member.stored.size) + rest * plain // max(member.size - compressed, 1)
