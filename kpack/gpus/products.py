"""The names that people give GPUs: products, such as `MI300X`, and architectures."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from itertools import chain
from typing import NamedTuple

# Brand words, which people add or leave out. They never tell two chips apart.
_BRANDS = re.compile(r"^(?:amd|radeon|instinct|rx|ai|pro)+|(?<=[\dx])pro")
# Nor do the words for how a chip is mounted or shared. The memory size does in one case.
_QUALIFIERS = re.compile(
    r"(?:\s+(?:graphics|accelerator|apu|gpu|vf|hf|mxgpu|oam|oem|lp|dual slot|\d+ ?gb?))+$", re.I
)
_CANDIDATES_SHOWN = 8
# The products that most readers will recognise, where a line has room for only one.
_BEST_KNOWN = ("MI300X", "MI250X", "RX 7900 XTX", "RX 9070 XT", "RX 6900 XT", "Strix Halo")


@cache
def model(name: str) -> str:
    """Normalize a product name for comparison: `AMD Radeon RX 7900 XTX` becomes `7900xtx`."""
    return _BRANDS.sub("", re.sub(r"[\s_+-]", "", name.lower())).removesuffix("graphics")


class Products(NamedTuple):
    """The known product names.

    Attributes:
        keys: The target or group for each name, which is spelled as AMD writes it.
        ambiguous: The possible targets for each name that several chips share.
    """

    keys: Mapping[str, str]
    ambiguous: Mapping[str, tuple[str, ...]]

    def key_of(self, typed: str) -> str | None:
        """Return the product's target or group, unless the name may mean several."""
        keys = self.candidates(typed)
        return keys[0] if len(keys) == 1 else None

    def candidates(self, typed: str) -> tuple[str, ...]:
        """Return all that `typed` may mean. A near match is ignored: it may be another chip."""
        if "/" in typed:
            first, *others = typed.split("/")
            # In "RX 7600/7600 XT", the brand is written once.
            found = [self.candidates(name) for name in (first, *(f"RX {name}" for name in others))]
            return tuple(dict.fromkeys(chain(*found))) if all(found) else ()
        if typed in self.ambiguous:
            return tuple(self.ambiguous[typed])
        plain = model(_QUALIFIERS.sub("", typed))
        for wanted in (model(typed), plain):
            for name, key in self.keys.items():
                if model(name) == wanted:
                    return (key,)
        for name, keys in self.ambiguous.items():
            if model(name) == plain and not name.isdigit():
                return tuple(keys)
        # A number without its letters, such as MI300, stands for each model with that number.
        series = re.compile(rf"{re.escape(plain)}(?<=\d{{3}})[a-z]\w*")
        keys_in_series = (key for name, key in self.keys.items() if series.fullmatch(model(name)))
        return tuple(dict.fromkeys(keys_in_series))

    def names_of(self, key: str) -> tuple[str, ...]:
        return tuple(name for name, own_key in self.keys.items() if own_key == key)

    def best_known(self, gpus: Collection[str]) -> str:
        """Return one product that has one of `gpus`, or "" if none is known."""
        names = [name for name in (*_BEST_KNOWN, *self.keys) if self.keys.get(name) in gpus]
        return names[0] if names else ""

    def describe(self, key: str) -> str:
        """Return `key`, with its first few product names."""
        names = ", ".join(self.names_of(key)[:3])
        return f"{key} ({names})" if names else key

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
