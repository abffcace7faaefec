"""Collect keys that the registry lacks, and refuse them all in one error."""

from itertools import takewhile

from kpack.errors import KpackError, UnknownKeyError
from kpack.gpus.registry import Registry
from kpack.gpus.registry_file import RESERVED, VALID_KEY
from kpack.gpus.target_id import TargetId

_PLACES_SHOWN = 8
# Where the suggested TOML puts a GPU that resembles no known one.
_SPARE_FAMILY, _SPARE_SUB_FAMILY = "unsorted", "unsorted_0"


class UnknownKeys:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._places: dict[str, dict[str, None]] = {}
        self._features: dict[str, set[str]] = {}

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(sorted(self._places))

    def add(self, target: TargetId, place: str) -> None:
        self._places.setdefault(target.processor, {})[place] = None
        self._features.setdefault(target.processor, set()).update(target.features)

    def refuse(self) -> None:
        if not self._places:
            return
        lines = [line for key in self.keys for line in self._describe(key)]
        tables = dict.fromkeys(table for key in self.keys for table in self._tables(key))
        toml = "\n".join(tables) + "\n" if tables else ""
        if toml:
            them = "it" if len(self._places) == 1 else "them"
            lines.append(f"nothing was written. To register {them}, pass --registry FILE with:")
            lines += [f"  {line}" for line in toml.splitlines()]
        raise UnknownKeyError(*lines, keys=self.keys, toml=toml)

    def _describe(self, key: str) -> list[str]:
        places = list(self._places[key])
        lines = [f"unknown bundle key '{key}'", *(f"in {p}" for p in places[:_PLACES_SHOWN])]
        if len(places) > _PLACES_SHOWN:
            lines.append(f"and in {len(places) - _PLACES_SHOWN} more places")
        if not self._can_register(key):
            return [*lines, "no registry can hold this name: it is not a processor's"]
        if nearest := self._nearest(key):
            home = self._sub_family(key)
            lines.append(
                f"nearest known: {', '.join(nearest)}" + f" (sub-family {home})" * bool(home)
            )
        return lines

    def _can_register(self, key: str) -> bool:
        return (
            bool(VALID_KEY.fullmatch(key)) and key not in RESERVED and not self._registry.find(key)
        )

    def _nearest(self, key: str) -> list[str]:
        shared = {gpu: _shared_start(gpu, key) for gpu in self._registry.gpus}
        most = max(shared.values())
        return [gpu for gpu, count in shared.items() if count == most > len("gfx1")][:8]

    def _sub_family(self, key: str) -> str | None:
        """A sub-family to propose. The user decides, by passing the file or editing it first."""
        siblings = (gpu for gpu in self._nearest(key) if gpu[:-1] == key[:-1])
        return next((self._registry.nodes[gpu].parent for gpu in siblings), None)

    def _tables(self, key: str) -> list[str]:
        if not self._can_register(key):
            return []
        names = ", ".join(f'"{name}"' for name in sorted(self._features[key]))
        features = f"\nfeatures = [{names}]" if names else ""
        if key.endswith("-generic"):
            return [f"[generics.{key}]{features}"]
        known = self._registry.nodes
        family = [] if _SPARE_FAMILY in known else [f"[families.{_SPARE_FAMILY}]"]
        if key.endswith("x"):
            return [*family, f'[sub-families.{key}]\nfamily = "{_SPARE_FAMILY}"']
        home = self._sub_family(key) or _SPARE_SUB_FAMILY
        groups = [*family, f'[sub-families.{home}]\nfamily = "{_SPARE_FAMILY}"']
        target = f'[targets.{key}]\nsub-family = "{home}"{features}'
        return [target] if home in known else [*groups, target]


def _shared_start(first: str, second: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def refuse_foreign_features(target: TargetId, registry: Registry, place: str) -> None:
    node = registry.nodes.get(target.processor)
    allowed = (*node.features, *node.disputed_features) if node else ()
    for feature in target.features:
        if feature not in allowed:
            raise KpackError(
                f"invalid target '{target}': {target.processor} has no feature '{feature}'",
                f"in {place}",
                f"its features: {', '.join(allowed) or 'none'}",
            )
