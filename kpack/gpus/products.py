"""The names that people give GPUs: products, such as `MI300X`, and architectures."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

# Brand words, which people add or leave out. They never tell two chips apart.
_BRANDS = re.compile(r"^(?:amd|radeon|instinct|rx|ai|pro)+|graphics$")
_CANDIDATES_SHOWN = 8
# The products that most readers will recognise, where a line has room for only one.
_BEST_KNOWN = ("MI300X", "MI250X", "RX 7900 XTX", "RX 9070 XT", "RX 6900 XT", "Strix Halo")


def model(name: str) -> str:
    """Normalize a product name for comparison: `AMD Radeon RX 7900 XTX` becomes `7900xtx`."""
    return _BRANDS.sub("", re.sub(r"[\s_+-]", "", name.lower()))


class Products(NamedTuple):
    """The known product names.

    Attributes:
        keys: The target or group for each name, which is spelled as AMD writes it.
        ambiguous: The possible targets for each name that several chips share.
    """

    keys: Mapping[str, str]
    ambiguous: Mapping[str, tuple[str, ...]]

    def key_of(self, typed: str) -> str | None:
        """Return the product's target or group. A near match is ignored: it may be another chip."""
        if typed.isdigit():  # 7600 is also a CPU, with another GPU in it
            return None
        wanted = model(typed)
        for name, key in self.keys.items():
            if model(name) == wanted:
                return key
        return None

    def names_of(self, key: str) -> tuple[str, ...]:
        return tuple(name for name, own_key in self.keys.items() if own_key == key)

    def best_known(self, gpus: Collection[str]) -> str:
        """Return one product that has one of `gpus`, or "" if none is known."""
        names = [name for name in (*_BEST_KNOWN, *self.keys) if self.keys.get(name) in gpus]
        return names[0] if names else ""

    def meanings(self, typed: str) -> list[str]:
        """List the targets, with their product names, that an ambiguous name may mean."""
        described = []
        for name, keys in self.ambiguous.items():
            if model(name) != model(typed):
                continue
            for key in keys:
                names = ", ".join(self.names_of(key))
                described.append(f"{key} ({names})" if names else key)
        return described

    def similar(self, typed: str) -> list[str]:
        """List the products whose names are most like `typed`, each with its target."""
        from difflib import get_close_matches  # only an error needs it

        wanted = model(typed)
        models = {name: model(name) for name in self.keys}
        close = [each for each in models.values() if wanted and (wanted in each or each in wanted)]
        if not close:
            close = get_close_matches(wanted, models.values(), n=4)
        names = [name for name in self.keys if models[name] in close]
        return [f"{name} ({self.keys[name]})" for name in names[:_CANDIDATES_SHOWN]]
