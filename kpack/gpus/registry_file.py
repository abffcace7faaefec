"""Read the built-in registry and a user's additions."""

import re
from collections.abc import Iterable
from os import PathLike

from kpack.errors import KpackError
from kpack.gpus.layouts import load_layouts
from kpack.gpus.products import Products, model
from kpack.gpus.registry import Level, Node, Registry, spelling
from kpack.gpus.target_id import SPIRV, override_version, parse_target_id
from kpack.gpus.toml_file import Toml, read_table, read_toml
from kpack.results import StrPath

VALID_KEY = re.compile(r"[a-z][a-z0-9]*(?:[_-][a-z0-9]+)*")
RESERVED = ("all", "auto", SPIRV)

RegistryFiles = StrPath | Iterable[StrPath] | None

_FEATURES = ("features", "disputed-features")
_GPU_FIELDS = ("aliases", "generic", "packaged-as", "runtime-tries-generic", *_FEATURES)
# The level and the fields of each table's nodes. A table refers only to those above it here.
_NODE_TABLES: dict[str, tuple[Level, tuple[str, ...]]] = {
    "families": ("family", ("aliases",)),
    "sub-families": ("sub-family", ("family", "aliases")),
    "generics": ("generic", ("aliases", *_FEATURES)),
    "targets": ("target", ("sub-family", *_GPU_FIELDS)),
}
_PARENTS = {"sub-family": "family", "target": "sub-family"}
_GPU_TABLES = ("runs-code-of", "usual-overrides", "built-in-gpus")
_USERS_TABLES = (*_NODE_TABLES, *_GPU_TABLES, "components", "databases", "products", "key-suffixes")


def load_registry(paths: RegistryFiles = None) -> Registry:
    """Load the built-in registry, with the additions in the file or files at `paths`."""
    if isinstance(paths, str | PathLike):
        paths = [paths]
    files = [Toml(read_table("registry"), "the built-in registry")]
    for path in paths or ():
        files.append(read_toml(path))
        files[-1].only(_USERS_TABLES)

    def entries(table: str) -> list[Toml]:
        return [entry for file in files for entry in file[table].entries()]

    nodes: dict[str, Node] = {}  # by the spelling of each key and alias
    for table, (level, fields) in _NODE_TABLES.items():
        for entry in entries(table):
            entry.only(fields)
            _add_node(entry, level, nodes)
    registry = Registry(sorted(nodes.values(), key=lambda node: node.level == "generic"))
    for file in files:
        _add_gpu_tables(file, registry)
    for entry in entries("components"):
        _add_component(entry, registry)
    ambiguous = read_table("registry")["ambiguous-products"]
    registry.products = Products(_product_keys(entries("products"), registry), ambiguous)
    registry.layouts = load_layouts(entries("databases"))
    registry.suffixes += [suffix for file in files for suffix in file["key-suffixes"].names()]
    registry.additions = [file.value for file in files[1:]]
    return registry


def _add_node(entry: Toml, level: Level, nodes: dict[str, Node]) -> None:
    def reference(field: str) -> str:
        """Return the key that `field` refers to. The field's name is the level it must have."""
        value = entry[field].value
        if not isinstance(value, str):
            raise entry.mistake(f'it needs its {field}, as in {field} = "NAME"')
        node = nodes.get(spelling(value.strip()))
        if node is None or node.level != field:
            keys = dict.fromkeys(other.key for other in nodes.values() if other.level == field)
            raise entry[field].mistake(f"no {field} '{value}'; known: {', '.join(keys)}")
        return node.key

    packaged_as, tries_generic = entry["packaged-as"], entry["runtime-tries-generic"]
    if packaged_as.value is not None and not VALID_KEY.fullmatch(str(packaged_as.value)):
        raise packaged_as.mistake("it must be a name such as gfx1250")
    if not isinstance(tries_generic.value, bool | None):
        raise tries_generic.mistake("it must be true or false, without quotes")
    node = Node(
        key=entry.name.lower(),
        level=level,
        parent=reference(_PARENTS[level]) if level in _PARENTS else None,
        aliases=_plain_names(entry["aliases"]),
        generic=None if entry["generic"].value is None else reference("generic"),
        features=tuple(sorted(_plain_names(entry["features"]))),
        disputed_features=_plain_names(entry["disputed-features"]),
        packaged_as=str(packaged_as.value or entry.name.lower()),
        runtime_tries_generic=tries_generic.value is not False,
    )
    for name in (node.key, *node.aliases):
        if not VALID_KEY.fullmatch(name) or name in RESERVED:
            raise entry.mistake(f"'{name}' cannot be a key: use a name such as gfx1172")
        if owner := nodes.get(spelling(name)):
            whose = "" if owner.key == name else f", as a name of {owner.key}"
            raise entry.mistake(f"duplicate: '{name}' is already registered{whose}")
        nodes[spelling(name)] = node


def _plain_names(field: Toml) -> tuple[str, ...]:
    for text in field.names():
        if not VALID_KEY.fullmatch(text):
            raise field.mistake(f"'{text}' is not a plain name")
    return field.names()


def _add_gpu_tables(file: Toml, registry: Registry) -> None:
    """Add to the registry's GPUs what `file` says in `_GPU_TABLES`."""

    def gpu_named(name: str, place: Toml) -> str:
        node = registry.find(name)
        if node is None or node.level != "target":
            raise place.mistake(f"'{name}' is not a registered GPU, such as gfx1030")
        return node.key

    def gpus_in(entry: Toml) -> list[str]:
        return [gpu_named(name, entry) for name in entry.names()]

    nodes = registry.nodes
    for gpu in gpus_in(file["built-in-gpus"]):
        nodes[gpu] = nodes[gpu]._replace(built_in=True)

    for entry in file["runs-code-of"].entries():
        gpu = gpu_named(entry.name, entry)
        others = dict.fromkeys((*nodes[gpu].runs_code_of, *gpus_in(entry)))
        others.pop(gpu, None)
        nodes[gpu] = nodes[gpu]._replace(runs_code_of=tuple(others))

    gpu_of_version = {override_version(gpu): gpu for gpu in registry.gpus}
    for entry in file["usual-overrides"].entries():
        override = gpu_of_version.get(entry.name)
        if override is None:
            raise entry.mistake('it must be a GPU\'s version in quotes, such as "10.3.0"')
        for gpu in gpus_in(entry):
            if (earlier := nodes[gpu].usual_override) not in (None, override):
                raise entry.mistake(f"duplicate: {gpu}'s usual override is {earlier}'s")
            if gpu != override:
                nodes[gpu] = nodes[gpu]._replace(usual_override=override)


def _product_keys(entries: list[Toml], registry: Registry) -> dict[str, str]:
    """Map each product name to its key."""
    keys = {}
    keys_by_model: dict[str, str] = {}
    for entry in entries:
        node = registry.find(entry.name)
        if node is None:
            raise entry.mistake(f"'{entry.name}' is not a registered target or group")
        for name in entry.strings():
            if not model(name) or not re.fullmatch(r"[\w .+-]+", name):
                raise entry.mistake(f"'{name}' is not a name such as RX 7900 XTX")
            owner = keys_by_model.setdefault(model(name), node.key)
            if owner != node.key:
                raise entry.mistake(f"duplicate: '{name}' is already a name of {owner}")
            keys[name] = node.key
    return keys


def _add_component(entry: Toml, registry: Registry) -> None:
    """Read a component's lists of targets. Naming a component again adds to its lists."""
    lists = registry.components.setdefault(entry.name.lower(), {})
    for listed in entry.entries():
        targets = [_component_target(text, listed, registry) for text in listed.names()]
        lists[listed.name] = tuple(dict.fromkeys([*lists.get(listed.name, ()), *targets]))
    if "supported" not in lists:
        raise entry.mistake("it needs a list named 'supported'")
    for name, own in lists.items():
        if unsupported := [target for target in own if target not in lists["supported"]]:
            raise entry[name].mistake(f"'{unsupported[0]}' is not in the list 'supported'")


def _component_target(text: str, place: Toml, registry: Registry) -> str:
    try:
        target = parse_target_id(text)
    except KpackError as error:
        raise place.mistake(error.lines[0]) from None
    node = registry.nodes.get(target.processor)
    if node is None or node.is_group:
        raise place.mistake(f"'{text}' is not a registered target")
    if not set(target.features).issubset(node.features + node.disputed_features):
        raise place.mistake(f"'{text}' sets a feature that {node.key} lacks")
    return str(target)
