"""List a project's wheels on a package index, in the order in which pip would try them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import httpx2
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version
from unearth import Link, PackageFinder

from kpack import limits
from kpack.commands.thin.fetching.interpreter import Python
from kpack.commands.thin.hashes import ALGORITHMS, Digest
from kpack.commands.thin.sources import Required
from kpack.errors import KpackError
from kpack.io.http import Client, NetworkError, retried
from kpack.io.urls import Url, parse_url
from kpack.wheels.names import WheelName, parse_wheel_name

_PAGE_TYPES = ("text/html", "application/vnd.pypi.simple.v1+")
_NAMES_SHOWN = 12


class Offer(NamedTuple):
    """A wheel on an index."""

    name: WheelName
    version: Version
    link: Link

    @property
    def url(self) -> Url:
        return parse_url(self.link.url, f"the index's link to {self.name}")

    @property
    def digest(self) -> Digest | None:
        hashes = self.link.hash_option or {}
        known = (
            Digest(name, str(hashes[name][0]).lower()) for name in ALGORITHMS if name in hashes
        )
        return next(known, None)


def best_first(source: Required, python: Python, client: Client) -> list[Offer]:
    """Return the wheels that meet the requirement and fit `python`. Raise if there is none."""
    requirement, offers = source.requirement, _offers(source, client)
    specifier = requirement.specifier
    meeting = [one for one in offers if specifier.contains(one.version, prereleases=True)]
    tagged = [one for one in meeting if _rank(one, python) is not None]
    fitting = [one for one in tagged if accepts(one.link.requires_python, python)]
    # PEP 592: a yanked file is only for those who pin its version.
    usable = [one for one in fitting if not one.link.is_yanked]
    usable = usable or (fitting if _is_pinned(requirement) else [])
    # PEP 440: a pre-release is for those who ask for one, or have no other choice.
    finals = [one for one in usable if not one.version.is_prerelease]
    if finals and not specifier.prereleases:
        usable = finals
    if usable:
        return sorted(usable, key=lambda one: _preference(one, python), reverse=True)

    start = f"{source.index} has no wheel of {requirement}"
    if fitting:
        raise KpackError(f"{start} that is not yanked", "to take one anyway, pin it with ==")
    if tagged:
        raise needs_other_python(source, python, [one.link.requires_python or "" for one in tagged])
    if meeting:
        best = next(iter(python.ranks))
        raise KpackError(
            f"{start} for Python {python.version}, whose best tag is {best}",
            f"on offer: {_listed([one.name.tag for one in meeting])}",
            "to choose for another Python, use --python",
        )
    if offers:
        raise KpackError(start, f"on offer: {_listed([str(one.version) for one in offers])}")
    raise KpackError(start)


def accepts(requires_python: str | None, python: Python) -> bool:
    """Whether a `Requires-Python` admits `python`. Like pip, ignore one that is invalid."""
    with suppress(InvalidSpecifier):
        return SpecifierSet(str(requires_python or "")).contains(python.version, prereleases=True)
    return True


def needs_other_python(source: Required, python: Python, needs: Sequence[str]) -> KpackError:
    return KpackError(
        f"{source.index} has no wheel of {source.requirement} for Python {python.version}",
        f"they need Python {_listed(needs)}",
    )


def _is_pinned(requirement: Requirement) -> bool:
    exact = (one for one in requirement.specifier if one.operator in ("==", "==="))
    return any(not one.version.endswith(".*") for one in exact)


def _rank(offer: Offer, python: Python) -> int | None:
    ranks = (python.ranks.get(str(tag)) for tag in offer.name.tags)
    return min((rank for rank in ranks if rank is not None), default=None)


def _preference(offer: Offer, python: Python) -> tuple[Version, int, tuple[int, str]]:
    return offer.version, -(_rank(offer, python) or 0), offer.name.build_order


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMES_SHOWN:,} more" if len(distinct) > _NAMES_SHOWN else ""
    return ", ".join(distinct[:_NAMES_SHOWN]) + more


def _offers(source: Required, client: Client) -> list[Offer]:
    """List all of the project's wheels, the newest first."""
    finder = PackageFinder(
        cast(Any, _Pages(client, source.index)),
        index_urls=[source.index.shown],
        ignore_compatibility=True,  # `best_first` does that, so that it can say what did not fit.
    )
    try:
        links = [one.link for one in finder.find_all_packages(source.requirement.name, True)]
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
        raise NetworkError(
            f"{source.index}: cannot read the page of {source.requirement.name}"
        ) from None
    offers = []
    for link in links:
        with suppress(KpackError):  # It is a source distribution.
            name = parse_wheel_name(link.filename)
            offers.append(Offer(name, Version(name.version), link))
    return offers


class _Pages:
    """The part of unearth's `Fetcher` that it needs to read an index."""

    def __init__(self, client: Client, index: Url) -> None:
        self._client, self._index = client, index

    def iter_secure_origins(self) -> Iterator[tuple[str, str, str]]:
        yield "*", "*", "*"  # The user chose this index.

    def get(self, url: str, *, headers: Mapping[str, str]) -> httpx2.Response:
        page = replace(self._index, shown=url)
        return retried(lambda: self._read(page, headers))

    def _read(self, page: Url, headers: Mapping[str, str]) -> httpx2.Response:
        with self._client.get(page, headers) as response:
            kind, content = response.headers.get("Content-Type", ""), bytearray()
            if not kind.lower().startswith(_PAGE_TYPES):
                raise NetworkError(f"{page} is not the page of a package index")
            for chunk in response.iter_bytes():
                content += chunk
                limits.enforce(f"the size of {page}", len(content), limits.METADATA_BYTES)
        return httpx2.Response(
            200, headers={"Content-Type": kind}, content=bytes(content), request=response.request
        )
