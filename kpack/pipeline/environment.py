"""Find the GPU code of an installed package."""

from kpack.binary.fatbin import read_fat_binary
from kpack.gpus.databases import DatabaseRules
from kpack.gpus.registry import Registry
from kpack.io.data import FileAt
from kpack.pipeline.device_code import DeviceCode, database_keys
from kpack.wheels.installed import Package

_NEVER_BINARY = (".py", ".pyc", ".pyi", ".h", ".hpp", ".txt")


def installed_code(package: Package, rules: DatabaseRules, registry: Registry) -> DeviceCode:
    binaries = {
        name: binary
        for name, path in package.files.items()
        if not name.endswith(_NEVER_BINARY)
        and (binary := read_fat_binary(FileAt(path), f"{package.name}: {name}"))
    }
    # From RECORD, so that files which a killed run has already deleted still count.
    databases = database_keys((row.path for row in package.rows), rules, registry)
    return DeviceCode(package.name, binaries, databases, package.manifest, registry)
