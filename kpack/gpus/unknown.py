"""Collect keys that the registry lacks, and refuse them all in one error."""

from os.path import commonprefix

from kpack.errors import KpackError, UnknownKeyError
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RESERVED, VALID_KEY
from kpack.gpus.target_id import TargetId

_MOST_SHOWN = 8
# Where the suggested TOML puts a GPU that resembles no known one.
_SPARE_FAMILY, _SPARE_SUB_FAMILY = "unsorted", "unsorted_0"


class UnknownKeys:
    """The unknown keys seen so far, and where each was seen."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._places: dict[str, dict[str, None]] = {}
        self._features: dict[str, set[str]] = {}

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(sorted(self._places))

    def add(self, target: TargetId, place: str) -> None:
        """Record that the unknown `target` occurs in `place`."""
        self._places.setdefault(target.processor, {})[place] = None
        self._features.setdefault(target.processor, set()).update(target.features)

    def refuse(self) -> None:
        """Raise if any key was added. The error suggests a registry file for all of them."""
        if not self._places:
            return
        lines: list[str] = []
        tables: list[str] = []
        for key in self.keys:
            lines += self._describe(key)
            if self._can_register(key):
                tables += self._tables(key)
        toml = "".join(f"{table}\n" for table in dict.fromkeys(tables))
        if toml:
            them = "it" if len(self._places) == 1 else "them"
            lines.append(f"nothing was written. To register {them}, pass --registry FILE with:")
            lines += [f"  {line}" for line in toml.splitlines()]
        raise UnknownKeyError(*lines, keys=self.keys, toml=toml)

    def _describe(self, key: str) -> list[str]:
        places = list(self._places[key])
        lines = [f"unknown bundle key '{key}'"]
        lines += [f"in {place}" for place in places[:_MOST_SHOWN]]
        if len(places) > _MOST_SHOWN:
            lines.append(f"and in {len(places) - _MOST_SHOWN} more places")
        if not self._can_register(key):
            lines.append("no registry can hold this name: it is not a processor's")
        elif nearest := self._nearest(key):
            line = f"nearest known: {', '.join(nearest)}"
            if sub_family := self._sub_family(key):
                line += f" (sub-family {sub_family})"
            lines.append(line)
        return lines

    def _can_register(self, key: str) -> bool:
        is_free = key not in RESERVED and self._registry.find(key) is None
        return is_free and VALID_KEY.fullmatch(key) is not None

    def _nearest(self, key: str) -> list[str]:
        """Return the GPUs whose names share the longest prefix with `key`."""
        shared = {gpu: len(commonprefix([gpu, key])) for gpu in self._registry.gpus}  # noqa: RUF071
        longest = max(shared.values())
        if longest <= len("gfx1"):
            return []
        return [gpu for gpu in shared if shared[gpu] == longest][:_MOST_SHOWN]

    def _sub_family(self, key: str) -> str | None:
        """Guess the sub-family of `key`. The user can correct it in the suggested file."""
        for gpu in self._nearest(key):
            if gpu[:-1] == key[:-1]:
                return self._registry.nodes[gpu].parent
        return None

    def _tables(self, key: str) -> list[str]:
        """Return the TOML tables that would register `key`."""
        features = ""
        if names := sorted(self._features[key]):
            quoted = ", ".join(f'"{name}"' for name in names)
            features = f"\nfeatures = [{quoted}]"
        if key.endswith("-generic"):
            return [f"[generics.{key}]{features}"]
        if key.endswith("x"):
            return self._spare_group_tables(key)
        sub_family = self._sub_family(key) or _SPARE_SUB_FAMILY
        target = f'[targets.{key}]\nsub-family = "{sub_family}"{features}'
        if sub_family in self._registry.nodes:
            return [target]
        return [*self._spare_group_tables(sub_family), target]

    def _spare_group_tables(self, sub_family: str) -> list[str]:
        tables = [f'[sub-families.{sub_family}]\nfamily = "{_SPARE_FAMILY}"']
        if _SPARE_FAMILY not in self._registry.nodes:
            tables.insert(0, f"[families.{_SPARE_FAMILY}]")
        return tables


def refuse_foreign_features(target: TargetId, registry: Registry, place: str) -> None:
    """Raise if `target`, found in `place`, sets a feature that its GPU does not have."""
    node = registry.nodes.get(target.processor)
    allowed = (*node.features, *node.disputed_features) if node else ()
    for feature in target.features:
        if feature not in allowed:
            raise KpackError(
                f"invalid target '{target}': {target.processor} has no feature '{feature}'",
                f"in {place}",
                f"its features: {', '.join(allowed) or 'none'}",
            )
