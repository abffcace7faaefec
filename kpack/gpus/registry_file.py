"""Read the built-in registry and a user's additions."""

import re
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

from kpack.errors import KpackError
from kpack.gpus.layouts import load_layouts
from kpack.gpus.products import Products, model
from kpack.gpus.registry import Level, Node, Registry, spelling
from kpack.gpus.target_id import SPIRV, override_version, parse_target_id
from kpack.gpus.toml_file import TomlFile, read_table, read_toml
from kpack.results import StrPath

VALID_KEY = re.compile(r"[a-z][a-z0-9]*(?:[_-][a-z0-9]+)*")
RESERVED = ("all", "auto", SPIRV)

RegistryFiles = StrPath | Iterable[StrPath] | None


class _NodeTable(NamedTuple):
    """The schema of a TOML table: its nodes' level, parent field and optional fields."""

    level: Level
    parent_field: str | None
    fields: tuple[str, ...]


_FEATURES = ("features", "disputed-features")
_GPU_FIELDS = ("aliases", "generic", "packaged-as", "runtime-tries-generic", *_FEATURES)
# Each table refers only to those above it, so a file may list its tables in any order.
_NODE_TABLES = {
    "families": _NodeTable("family", None, ("aliases",)),
    "sub-families": _NodeTable("sub-family", "family", ("aliases",)),
    "generics": _NodeTable("generic", None, ("aliases", *_FEATURES)),
    "targets": _NodeTable("target", "sub-family", _GPU_FIELDS),
}
_GPU_TABLES = ("runs-code-of", "usual-overrides", "built-in-gpus")
_USERS_TABLES = (*_NODE_TABLES, *_GPU_TABLES, "components", "databases", "products", "key-suffixes")


def load_registry(paths: RegistryFiles = None) -> Registry:
    """Load the built-in registry, with the additions in the file or files at `paths`."""
    if isinstance(paths, str | PathLike):
        paths = [paths]
    built_in = TomlFile("the built-in registry", read_table("registry"))
    files = [built_in]
    for path in paths or ():
        file = read_toml(path)
        file.only((), file.tables, _USERS_TABLES)
        files.append(file)

    suffixes: list[str] = []
    for file in files:
        suffixes += file.names(("key-suffixes",), file.tables.get("key-suffixes", []))
    known = Registry(_nodes(files))
    for file in files:
        known = Registry(_with_gpu_tables(file, known))
    nodes = known.nodes.values()
    products = Products(_product_keys(files, known), built_in.tables["ambiguous-products"])
    return Registry(nodes, _components(files, known), suffixes, load_layouts(files), products)


def _nodes(files: list[TomlFile]) -> list[Node]:
    """Read all nodes: the groups, then the GPUs, then the generic targets."""
    nodes: list[Node] = []
    owners: dict[str, str] = {}
    for table in _NODE_TABLES:
        above = Registry(nodes)
        for file in files:
            for name, fields in file.entries(table):
                node = _node(file, table, name, fields, above)
                _claim_names(file, (table, name), node, owners)
                nodes.append(node)
    return sorted(nodes, key=lambda node: node.level == "generic")


def _node(file: TomlFile, table: str, name: str, fields: dict[str, Any], above: Registry) -> Node:
    level, parent_field, optional = _NODE_TABLES[table]
    file.only((table, name), fields, filter(None, (parent_field, *optional)))

    def reference(field: str) -> str:
        """Return the key that `field` refers to. The field's name is the level it must have."""
        value = fields.get(field)
        if not isinstance(value, str):
            raise file.mistake((table, name), f'it needs its {field}, as in {field} = "NAME"')
        node = above.find(value.strip())
        if node is None or node.level != field:
            keys = ", ".join(key for key, other in above.nodes.items() if other.level == field)
            raise file.mistake((table, name, field), f"no {field} '{value}'; known: {keys}")
        return node.key

    def plain_names(field: str) -> tuple[str, ...]:
        names = file.names((table, name, field), fields.get(field, []))
        for text in names:
            if not VALID_KEY.fullmatch(text):
                raise file.mistake((table, name, field), f"'{text}' is not a plain name")
        return names

    packaged_as = fields.get("packaged-as", name.lower())
    if "packaged-as" in fields and not VALID_KEY.fullmatch(str(packaged_as)):
        raise file.mistake((table, name, "packaged-as"), "it must be a name such as gfx1250")
    tries_generic = fields.get("runtime-tries-generic", True)
    if not isinstance(tries_generic, bool):
        path = (table, name, "runtime-tries-generic")
        raise file.mistake(path, "it must be true or false, without quotes")
    return Node(
        key=name.lower(),
        level=level,
        parent=reference(parent_field) if parent_field else None,
        aliases=plain_names("aliases"),
        generic=reference("generic") if "generic" in fields else None,
        features=tuple(sorted(plain_names("features"))),
        disputed_features=plain_names("disputed-features"),
        packaged_as=str(packaged_as),
        runtime_tries_generic=tries_generic,
    )


def _claim_names(file: TomlFile, path: tuple[str, ...], node: Node, owners: dict[str, str]) -> None:
    """Add `node`'s key and aliases to `owners` (spelling to key). Raises if one is taken."""
    for name in (node.key, *node.aliases):
        if not VALID_KEY.fullmatch(name) or name in RESERVED:
            raise file.mistake(path, f"'{name}' cannot be a key: use a name such as gfx1172")
        if owner := owners.get(spelling(name)):
            problem = f"duplicate: '{name}' is already registered"
            if owner != name:
                problem += f", as a name of {owner}"
            raise file.mistake(path, problem)
        owners[spelling(name)] = node.key


def _with_gpu_tables(file: TomlFile, known: Registry) -> Iterable[Node]:
    """Return the nodes of `known`, with what `file` says in `_GPU_TABLES`."""

    def gpus(path: tuple[str, ...], value: object) -> list[str]:
        keys = []
        for name in file.names(path, value):
            node = known.find(name)
            if node is None or node.level != "target":
                raise file.mistake(path, f"'{name}' is not a registered GPU, such as gfx1030")
            keys.append(node.key)
        return keys

    nodes = dict(known.nodes)
    for gpu in gpus(("built-in-gpus",), file.tables.get("built-in-gpus", [])):
        nodes[gpu] = replace(nodes[gpu], built_in=True)

    for name, value in file.table("runs-code-of").items():
        path = ("runs-code-of", name)
        (gpu,) = gpus(path, [name])
        others = dict.fromkeys((*nodes[gpu].runs_code_of, *gpus(path, value)))
        others.pop(gpu, None)
        nodes[gpu] = replace(nodes[gpu], runs_code_of=tuple(others))

    gpu_of_version = {override_version(gpu): gpu for gpu in known.gpus}
    for version, value in file.table("usual-overrides").items():
        path = ("usual-overrides", version)
        override = gpu_of_version.get(version)
        if override is None:
            raise file.mistake(path, 'it must be a GPU\'s version in quotes, such as "10.3.0"')
        for gpu in gpus(path, value):
            if (earlier := nodes[gpu].usual_override) not in (None, override):
                raise file.mistake(path, f"duplicate: {gpu}'s usual override is {earlier}'s")
            if gpu != override:
                nodes[gpu] = replace(nodes[gpu], usual_override=override)
    return nodes.values()


def _product_keys(files: list[TomlFile], known: Registry) -> dict[str, str]:
    """Map each product name to its key."""
    keys = {}
    keys_by_model: dict[str, str] = {}
    for file in files:
        for key, value in file.table("products").items():
            path = ("products", key)
            node = known.find(key)
            if node is None:
                raise file.mistake(path, f"'{key}' is not a registered target or group")
            for name in file.strings(path, value):
                if not model(name) or not re.fullmatch(r"[\w .+-]+", name):
                    raise file.mistake(path, f"'{name}' is not a name such as RX 7900 XTX")
                owner = keys_by_model.setdefault(model(name), node.key)
                if owner != node.key:
                    raise file.mistake(path, f"duplicate: '{name}' is already a name of {owner}")
                keys[name] = node.key
    return keys


def _components(files: list[TomlFile], known: Registry) -> dict[str, dict[str, tuple[str, ...]]]:
    """Read each component's lists of targets."""
    components: dict[str, dict[str, tuple[str, ...]]] = {}
    for file in files:
        for name, fields in file.entries("components"):
            # Naming a component again adds to its lists.
            lists = components.setdefault(name.lower(), {})
            for list_name, value in fields.items():
                path = ("components", name, list_name)
                targets = list(lists.get(list_name, ()))
                for text in file.names(path, value):
                    targets.append(_component_target(file, path, text, known))
                lists[list_name] = tuple(dict.fromkeys(targets))
            _refuse_unsupported(file, name, lists)
    return components


def _component_target(file: TomlFile, path: tuple[str, ...], text: str, known: Registry) -> str:
    try:
        target = parse_target_id(text)
    except KpackError as error:
        raise file.mistake(path, error.lines[0]) from None
    node = known.nodes.get(target.processor)
    if node is None or node.is_group:
        raise file.mistake(path, f"'{text}' is not a registered target")
    if not set(target.features).issubset(node.features + node.disputed_features):
        raise file.mistake(path, f"'{text}' sets a feature that {node.key} lacks")
    return str(target)


def _refuse_unsupported(file: TomlFile, name: str, lists: dict[str, tuple[str, ...]]) -> None:
    """Raise unless the component's list `supported` includes all of its other lists."""
    if "supported" not in lists:
        raise file.mistake(("components", name), "it needs a list named 'supported'")
    for list_name, targets in lists.items():
        for target in targets:
            if target not in lists["supported"]:
                path = ("components", name, list_name)
                raise file.mistake(path, f"'{target}' is not in the list 'supported'")
