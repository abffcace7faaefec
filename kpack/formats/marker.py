"""Markers: what a split binary's wrappers point to, and how its loader finds the packs."""

import posixpath
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import msgpack

from kpack import limits
from kpack.errors import KpackError
from kpack.io.data import Data

PLACEHOLDER = "@GFXARCH@"
# The function that kpack's loader exports. The number is the loader's generation.
ENTRY_POINT = "kpack3"
_FIRST_GENERATION, _SECOND_GENERATION = "kpack1", "kpack2"


@dataclass(frozen=True, slots=True)
class RocmMarker:
    """The marker that AMD's loader reads.

    Attributes:
        kernel_name: The name under which packs hold the binary's code.
        search_paths: Where the packs are, from the binary's folder, with a placeholder for the GPU.
    """

    WRAPPER_MAGIC: ClassVar[int] = 0x4B504948

    kernel_name: str
    search_paths: tuple[str, ...]

    @property
    def code_names(self) -> tuple[str, ...]:
        return (self.kernel_name,)

    def encode(self) -> bytes:
        fields = {"kernel_name": self.kernel_name, "kpack_search_paths": self.search_paths}
        return bytes(msgpack.packb(fields))

    @classmethod
    def read(cls, data: Data) -> "RocmMarker":
        unpacker = msgpack.Unpacker(max_buffer_size=limits.MARKER_BYTES)
        unpacker.feed(data.head(limits.MARKER_BYTES))
        try:
            fields = unpacker.unpack()
        except (ValueError, msgpack.UnpackException):
            raise KpackError("damaged marker: it is not MessagePack") from None
        match fields:
            case {"kernel_name": str(name), "kpack_search_paths": [_, *_] as paths} if all(
                isinstance(path, str) and "\0" not in path for path in paths
            ):
                return cls(name, tuple(paths))
        raise KpackError("damaged marker: it lacks a kernel name or search paths")


class PackListing(NamedTuple):
    """What a `NativeMarker` says about one pack.

    Attributes:
        identity: The hash of its content, which its header repeats.
        majors: The major versions of its targets, such as 11 for gfx1100. Empty for any.
        gpus: The GPUs that need it.
    """

    file_name: str
    identity: str
    majors: tuple[str, ...]
    gpus: tuple[str, ...]


class ReleaseGpus(NamedTuple):
    """What a `NativeMarker` says about GPUs, so that the loader needs no registry.

    Attributes:
        served: The GPUs that some library of the release has code for. Empty if any GPU may run it.
        related: A row for each known GPU of the release's major versions: the GPU, and then those
            whose code an override or a patched runtime may give it. In the second generation, a
            row is a set of GPUs that are all related.
        built_in: The GPUs that are part of a processor.
        stand_ins: Pairs of an unserved GPU, and a served one whose code it can run.
    """

    served: tuple[str, ...] = ()
    related: tuple[tuple[str, ...], ...] = ()
    built_in: tuple[str, ...] = ()
    stand_ins: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True, slots=True)
class NativeMarker:
    """The marker that kpack's own loader reads: a sequence of zero-terminated strings.

    Attributes:
        project: The host's name, for the loader's messages.
        version: The host's version.
        folder_from_binary: Where the packs are, from the binary's folder.
        folder_from_site: Where the packs are, from site-packages.
        dropped_gpus: The GPUs that the fat binary had code for, and that the release does not.
        loader_path: Where the loader is, from the binary's folder.
        room: The bytes reserved after the marker, for the tables that import the loader.
        generation: The name of the loader's function. The first generation lacks what follows.
        index_url: The publisher's package index, for the loader's advice. Empty if not known.
        release_gpus: What the loader needs to know about the GPUs of the whole release.
        entry_ids: The ids of the bundle entries that went into packs. Programs search a library's
            bytes for those, to learn which GPUs it has code for. The second generation lacks them.
    """

    WRAPPER_MAGIC: ClassVar[int] = 0x574B504B

    project: str
    version: str
    folder_from_binary: str
    folder_from_site: str
    dropped_gpus: tuple[str, ...]
    loader_path: str
    room: int
    packs: tuple[PackListing, ...]
    generation: str = ENTRY_POINT
    index_url: str = ""
    release_gpus: ReleaseGpus = ReleaseGpus()  # noqa: RUF009
    entry_ids: tuple[str, ...] = ()

    @property
    def is_first_generation(self) -> bool:
        return self.generation == _FIRST_GENERATION

    def related_to(self, gpu: str) -> tuple[str, ...]:
        """Return `gpu` and the GPUs whose code it may be given. Empty if the marker lacks it."""
        for row in self.release_gpus.related:
            if gpu == row[0] or (gpu in row and self.generation == _SECOND_GENERATION):
                return row
        return ()

    @property
    def code_names(self) -> tuple[str, ...]:
        return tuple(pack.identity for pack in self.packs)

    @property
    def search_paths(self) -> tuple[str, ...]:
        return tuple(posixpath.join(self.folder_from_binary, pack.file_name) for pack in self.packs)

    def text(self) -> bytes:
        """Return the encoded marker without its `room`."""
        fields = [self.generation, self.project, self.version]
        fields += [self.folder_from_binary, self.folder_from_site, ",".join(self.dropped_gpus)]
        fields += [self.loader_path, str(self.room)]
        for pack in self.packs:
            fields += [pack.file_name, pack.identity, ",".join(pack.majors), ",".join(pack.gpus)]
        fields.append("")
        served, related, built_in, stand_ins = self.release_gpus
        lists = [",".join(served), _join_rows(related), ",".join(built_in)]
        if self.generation == _SECOND_GENERATION:
            fields += [self.index_url, *lists]
        elif not self.is_first_generation:
            lists.append(_join_rows(stand_ins))
            checksum = _checksum([*self.dropped_gpus, *lists, *self.entry_ids])
            fields += [self.index_url, *lists, checksum, *self.entry_ids, ""]
        return "".join(f"{field}\0" for field in fields).encode()

    def encode(self) -> bytes:
        return self.text() + bytes(self.room)

    @classmethod
    def read(cls, data: Data) -> "NativeMarker":
        # What follows the last zero may be cut off.
        fields = (field.decode() for field in data.head(limits.MARKER_BYTES).split(b"\0")[:-1])

        def items() -> tuple[str, ...]:
            return _split_list(next(fields))

        try:
            generation, project, version, from_binary, from_site = [next(fields) for _ in range(5)]
            dropped, loader_path, room = items(), next(fields), int(next(fields))
            packs = []
            while file_name := next(fields):
                packs.append(PackListing(file_name, next(fields), items(), items()))
            index_url = "" if generation == _FIRST_GENERATION else next(fields)
            gpus, ids = _read_lists(fields, generation, dropped)
            if not 0 <= room <= limits.GIB:
                raise ValueError(room)
        except (ValueError, StopIteration):
            raise KpackError("damaged marker: it is cut short, or is not text") from None
        places = (from_binary, from_site, dropped, loader_path)
        return cls(project, version, *places, room, tuple(packs), generation, index_url, gpus, ids)


def _read_lists(
    fields: Iterator[str], generation: str, dropped: Sequence[str]
) -> tuple[ReleaseGpus, tuple[str, ...]]:
    """Read the lists of GPUs and the entries' ids, as far as `generation` has them."""
    if generation == _FIRST_GENERATION:
        return ReleaseGpus(), ()
    lists, ids = [next(fields), next(fields), next(fields), ""], []
    if generation != _SECOND_GENERATION:
        lists[-1], checksum = next(fields), next(fields)
        while entry_id := next(fields):
            ids.append(entry_id)
        # The lists come from the registry of their day, so nothing else can vouch for them.
        if checksum != _checksum([*dropped, *lists, *ids]):
            raise KpackError("damaged marker: its lists of GPUs do not match their checksum")
    served, related, built_in, stand_ins = lists
    gpus = ReleaseGpus(
        _split_list(served), _split_rows(related), _split_list(built_in), _split_rows(stand_ins)
    )
    return gpus, tuple(ids)


def _checksum(fields: Sequence[str]) -> str:
    content = "\0".join(fields).encode()
    return f"{zlib.crc32(content):08x}"


def _split_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, text.split(",")))


def _split_rows(text: str) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(row.split(",")) for row in text.split(" ") if row)


def _join_rows(rows: Sequence[Sequence[str]]) -> str:
    return " ".join(map(",".join, rows))


Marker = RocmMarker | NativeMarker
# By the magic number of the wrappers that point to them.
MARKER_TYPES: dict[int, type[Marker]] = {
    RocmMarker.WRAPPER_MAGIC: RocmMarker,
    NativeMarker.WRAPPER_MAGIC: NativeMarker,
}


def entry_name(code_name: str, wrapper_index: int) -> str:
    """Return the name under which a pack holds one wrapper's code."""
    return f"{code_name}#{wrapper_index}"


def code_name_of(entry: str) -> str:
    """Take the wrapper's index off an entry name. What is left is the same for a whole binary."""
    return entry.rpartition("#")[0]


def entry_names(marker: Marker, wrapper_index: int) -> list[str]:
    """Return each name under which one of the marker's packs may hold that wrapper's code."""
    return [entry_name(name, wrapper_index) for name in marker.code_names]


def pack_paths(marker: Marker, folder: str, targets: Sequence[object] = ("",)) -> list[str]:
    """Return the marker's search paths, joined to `folder`, with each of `targets` filled in."""
    paths = []
    for pattern in marker.search_paths:
        for target in targets:
            filled = pattern.replace(PLACEHOLDER, str(target), 1)
            paths.append(posixpath.normpath(posixpath.join(folder, filled)))
    return paths
