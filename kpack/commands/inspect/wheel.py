"""Read a wheel for `inspect`."""

from kpack.commands.inspect.contents import Contents, Origin
from kpack.formats import pack
from kpack.gpus.registry import Registry
from kpack.io.session import Session
from kpack.runtime import open_packed, packs_sought
from kpack.scan.wheel import scan_wheel
from kpack.wheel_sets import is_device_wheel
from kpack.wheels.reader import Wheel


def read_wheel(wheel: Wheel, registry: Registry, session: Session) -> Contents:
    """The wheel's contents, which are readable until `session` closes."""
    inventory = scan_wheel(wheel, registry, session)
    is_device = is_device_wheel(wheel.metadata, wheel.manifest)
    files = [name for name, member in wheel.members.items() if not member.is_link]
    pack_names = packs_sought(inventory.binaries, files)
    if is_device:
        pack_names = [name for name in files if name.endswith(pack.SUFFIX)]
    origins = []
    if wheel.manifest or is_device:
        origins.append(Origin(wheel.members, wheel.manifest, is_device))
    return Contents(
        inventory=inventory,
        sizes={name: member.size for name, member in wheel.members.items()},
        packs={name: open_packed(wheel.members[name], session.scratch) for name in pack_names},
        origins=origins,
    )
