"""What makes a wheel a variant wheel (PEP 825): `variant.json`, and markers on its properties."""

from collections.abc import Iterable

FILE_NAME = "variant.json"
# The name of the marker variable.
PROPERTIES = "variant_properties"

_SCHEMA = "https://variants-schema.wheelnext.dev/peps/825/v0.1.1.json"


def variant_marker(gpu: str) -> str:
    """Return an environment marker for a machine with `gpu`, as AMD's provider names it."""
    return f'"amd :: gfx_arch :: {gpu}" in {PROPERTIES}'


def variant_description(label: str, gpus: Iterable[str]) -> dict[str, object]:
    """Return the content of `variant.json`. The schema allows exactly these three keys."""
    return {
        "$schema": _SCHEMA,
        "default-priorities": {"namespace": ["amd"]},
        "variants": {label: {"amd": {"gfx_arch": sorted(gpus)}}},
    }
