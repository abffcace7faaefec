"""Recognise a HIP runtime, and whether it can read kernel packs."""

import re

from kpack.binary.fatbin import read_image
from kpack.io.data import Data

_NAME = re.compile(r"(?:^|/)(?:lib)?amdhip64[^/]*\.(?:so|dll)[^/]*$", re.IGNORECASE)


def is_hip_runtime(path: str) -> bool:
    return bool(_NAME.search(path))


def lacks_pack_loader(runtime: Data) -> bool:
    image = read_image(runtime)
    return image is not None and not image.links_pack_loader()
