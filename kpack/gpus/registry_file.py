"""Read the built-in registry and a user's additions."""

import re
from collections.abc import Iterable
from os import PathLike
from typing import Any

from kpack.errors import KpackError
from kpack.gpus.datafiles import read_table
from kpack.gpus.layouts import load_layouts
from kpack.gpus.registry import Level, Node, Registry, spelling
from kpack.gpus.target_id import SPIRV, parse_target_id
from kpack.gpus.toml_file import TomlFile, parse_toml, read_toml
from kpack.results import StrPath

VALID_KEY = re.compile(r"[a-z][a-z0-9]*(?:[_-][a-z0-9]+)*")
RESERVED = ("all", "auto", SPIRV)

_FEATURES = ("features", "disputed-features")
# For each table: its level, the field that names the parent, and its other fields.
_TABLES: dict[str, tuple[Level, str | None, tuple[str, ...]]] = {
    "families": ("family", None, ("aliases",)),
    "sub-families": ("sub-family", "family", ("aliases",)),
    "targets": (
        "target",
        "sub-family",
        ("aliases", "generic", "packaged-as", "runtime-tries-generic", *_FEATURES),
    ),
    "generics": ("generic", None, ("aliases", *_FEATURES)),
}

RegistryFiles = StrPath | Iterable[StrPath] | None


def load_registry(paths: RegistryFiles = None) -> Registry:
    extra = [paths] if isinstance(paths, str | PathLike) else paths or []
    files = [parse_toml("the built-in registry", read_table("registry")), *map(read_toml, extra)]
    for file in files:
        file.only((), file.tables, (*_TABLES, "components", "databases", "key-suffixes"))
    suffixes = [
        suffix
        for file in files
        for suffix in file.names(("key-suffixes",), file.tables.get("key-suffixes", []))
    ]
    nodes: list[Node] = []
    # Parents and generics come first, so that a file may list its tables in any order.
    for table in ("families", "sub-families", "generics", "targets"):
        known = Registry(nodes, {}, ())
        taken = {spelling(name): node.key for node in nodes for name in (node.key, *node.aliases)}
        for file in files:
            for name, fields in file.entries(table):
                nodes.append(_node(file, table, name, fields, known))
                _claim_names(file, (table, name), nodes[-1], taken)
    nodes.sort(key=lambda node: node.level == "generic")
    return Registry(
        nodes, _components(files, Registry(nodes, {}, ())), suffixes, load_layouts(files)
    )


def _node(file: TomlFile, table: str, name: str, fields: dict[str, Any], known: Registry) -> Node:
    level, parent_field, others = _TABLES[table]
    file.only((table, name), fields, filter(None, (parent_field, *others)))

    def reference(field: str) -> str:
        value = fields.get(field)
        if not isinstance(value, str):
            raise file.mistake((table, name), f'it needs its {field}, as in {field} = "NAME"')
        node = known.find(value.strip())
        if node is None or node.level != field:
            keys = ", ".join(key for key, other in known.nodes.items() if other.level == field)
            raise file.mistake((table, name, field), f"no {field} '{value}'; known: {keys}")
        return node.key

    def listed(field: str) -> tuple[str, ...]:
        names = file.names((table, name, field), fields.get(field, []))
        if bad := [text for text in names if not VALID_KEY.fullmatch(text)]:
            raise file.mistake((table, name, field), f"'{bad[0]}' is not a plain name")
        return names

    packaged_as = fields.get("packaged-as", name.lower())
    if "packaged-as" in fields and not VALID_KEY.fullmatch(str(packaged_as)):
        raise file.mistake((table, name, "packaged-as"), "it must be a name such as gfx1250")
    return Node(
        key=name.lower(),
        level=level,
        parent=reference(parent_field) if parent_field else None,
        aliases=listed("aliases"),
        generic=reference("generic") if "generic" in fields else None,
        features=tuple(sorted(listed("features"))),
        disputed_features=listed("disputed-features"),
        packaged_as=str(packaged_as),
        runtime_tries_generic=fields.get("runtime-tries-generic", True),
    )


def _claim_names(file: TomlFile, path: tuple[str, ...], node: Node, taken: dict[str, str]) -> None:
    for name in (node.key, *node.aliases):
        if not VALID_KEY.fullmatch(name) or name in RESERVED:
            raise file.mistake(path, f"'{name}' cannot be a key: use a name such as gfx1172")
        if spelling(name) in taken:
            owner = taken[spelling(name)]
            alias = "" if owner == name else f", as a name of {owner}"
            raise file.mistake(path, f"duplicate: '{name}' is already registered{alias}")
        taken[spelling(name)] = node.key


def _components(files: list[TomlFile], known: Registry) -> dict[str, dict[str, tuple[str, ...]]]:
    components: dict[str, dict[str, tuple[str, ...]]] = {}
    for file in files:
        for name, fields in file.entries("components"):
            # Naming a component again adds to its lists.
            lists = components.setdefault(name.lower(), {})
            for list_name, value in fields.items():
                path = ("components", name, list_name)
                targets = [_component_target(file, path, t, known) for t in file.names(path, value)]
                lists[list_name] = tuple(dict.fromkeys((*lists.get(list_name, ()), *targets)))
            if "supported" not in lists:
                raise file.mistake(("components", name), "it needs a list named 'supported'")
            for list_name, listed in lists.items():
                if strays := [target for target in listed if target not in lists["supported"]]:
                    path = ("components", name, list_name)
                    raise file.mistake(path, f"'{strays[0]}' is not in the list 'supported'")
    return components


def _component_target(file: TomlFile, path: tuple[str, ...], text: str, known: Registry) -> str:
    try:
        target = parse_target_id(text)
    except KpackError as error:
        raise file.mistake(path, error.lines[0]) from None
    node = known.nodes.get(target.processor)
    if node is None or node.is_group:
        raise file.mistake(path, f"'{text}' is not a registered target")
    if not {*target.features} <= {*node.features, *node.disputed_features}:
        raise file.mistake(path, f"'{text}' sets a feature that {node.key} lacks")
    return str(target)
