"""Where a thinned wheel's fat one came from, so that `doctor` can name the way back."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from kpack.errors import KpackError
from kpack.io.urls import parse_url
from kpack.wheels.installed import Package


class Origin(NamedTuple):
    """Neither field may hold a login.

    Attributes:
        wheel: The fat wheel's URL or path.
        index_url: The index that offers it under its name and version, if one is known.
    """

    wheel: str = ""
    index_url: str = ""


def origin_of_file(path: Path) -> Origin:
    """Describe a wheel on a disk. The home folder, which shows the user's name, becomes `~`."""
    path = Path(os.path.abspath(path))
    with suppress(ValueError, RuntimeError):
        path = "~" / path.relative_to(Path.home())
    return Origin(path.as_posix())


def origin_of_package(package: Package) -> Origin:
    """Read what an installer records of a wheel that it was given by URL or path (PEP 610)."""
    from urllib.request import url2pathname  # slow to import

    with suppress(OSError, ValueError, LookupError, TypeError, KpackError):
        url = str(json.loads((package.dist_info / "direct_url.json").read_bytes())["url"])
        parts = urlsplit(url)
        if parts.path.endswith(".whl"):
            if parts.scheme == "file":
                return origin_of_file(Path(url2pathname(parts.path)))
            return Origin(str(parse_url(url, "the wheel's URL")))
    return Origin()
