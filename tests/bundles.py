"""Make bundles and fat libraries, and read kpack's outputs back, without using kpack."""

import functools
import hashlib
import io
import itertools
import posixpath
import struct
import zipfile
import zlib

import msgpack
import zstandard
from elftools.elf.elffile import ELFFile

from fixtures.wheels import binary

# A wrapper leads to a bundle, to a marker for AMD's loader, or to one for kpack's.
HIPF, HIPK, KPKW = 0x48495046, 0x4B504948, 0x574B504B
GENERICS = {
    "gfx900": "gfx9-generic",
    "gfx906": "gfx9-generic",
    "gfx90c": "gfx9-generic",
    "gfx942": "gfx9-4-generic",
    "gfx950": "gfx9-4-generic",
    "gfx1030": "gfx10-3-generic",
    "gfx1031": "gfx10-3-generic",
    "gfx1100": "gfx11-generic",
    "gfx1101": "gfx11-generic",
    "gfx1151": "gfx11-generic",
    "gfx1170": "gfx11-7-generic",
    "gfx1171": "gfx11-7-generic",
}
# (version, method); None is a plain bundle.
FORMS = [None, *itertools.product((1, 2, 3), (0, 1))]


def code(*labels, size=5000):
    """Bytes that stand for a code object: different for each label, and half compressible."""
    return hashlib.shake_128(repr(labels).encode()).digest(size // 2) + bytes(size // 2)


def bundle(targets, form=None, salt=0):
    """`targets` is a list of target ids, or a dict from target id to code object."""
    objects = targets if isinstance(targets, dict) else {t: code(t, salt) for t in targets}
    named = {"host-x86_64-unknown-linux-gnu-": b""}
    for target, content in objects.items():
        triple = "hip-spirv64" if target == "amdgcnspirv" else "hipv4-amdgcn"
        named[target if "amdhsa" in target else f"{triple}-amd-amdhsa--{target}"] = content
    table, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(named)), b""
    for name, content in named.items():
        body += bytes(-len(body) % 4096)
        table += struct.pack("<QQQ", 4096 + len(body), len(content), len(name)) + name.encode()
        body += content
    return envelope(table.ljust(4096, b"\0") + body, form)


def envelope(raw, form):
    if form is None:
        return raw
    version, method = form
    packed = zstandard.compress(raw) if method else zlib.compress(raw)
    layout = {1: "<I", 2: "<II", 3: "<QQ"}[version]
    sizes = [16 + struct.calcsize(layout) + len(packed), len(raw)][version == 1 :]
    header = b"CCOB" + struct.pack("<HH", *form) + struct.pack(layout, *sizes)
    return header + hashlib.md5(raw).digest()[:8] + packed


class Binary:
    """The sections and wrappers of an ELF or PE file."""

    def __init__(self, content):
        self.content, self.base, self.addends = content, 0, {}
        self.sections = dict(self._pe() if content[:2] == b"MZ" else self._elf())
        self.table = self.sections.get(".hipFatBinSegment") or self.sections.get(".hipFatB")

    def _elf(self):
        elf = ELFFile(io.BytesIO(self.content))
        for index in range(elf.num_sections()):
            section = elf.get_section(index)
            if section["sh_flags"] & 2 and section["sh_type"] != "SHT_NOBITS":
                yield section.name, (section["sh_addr"], section["sh_offset"], section["sh_size"])
            if section.name == ".rela.dyn":
                symbols = elf.get_section(section["sh_link"])
                for number, row in enumerate(section.iter_relocations()):
                    start = symbols.get_symbol(row["r_info_sym"])["st_value"]
                    field = section["sh_offset"] + 24 * number + 16
                    self.addends[row["r_offset"]] = (field, start + row["r_addend"])

    def _pe(self):
        (start,) = struct.unpack_from("<I", self.content, 0x3C)
        count, symbols, symbol_count, optional = struct.unpack_from(
            "<H4xIIH", self.content, start + 6
        )
        (self.base,) = struct.unpack_from("<Q", self.content, start + 48)
        for index in range(count):
            at = start + 24 + optional + 40 * index
            name, size, address, stored, offset = struct.unpack_from("<8sIIII", self.content, at)
            if name.startswith(b"/"):
                name = self.content[symbols + 18 * symbol_count + int(name[1:].strip(b"\0")) :]
            yield name.partition(b"\0")[0].decode(), (address, offset, min(size, stored))

    def at(self, address):
        for start, offset, size in self.sections.values():
            if start <= address < start + size:
                return self.content[offset + address - start : offset + size]
        raise LookupError(hex(address))

    def wrappers(self):
        """(magic, the bytes pointed to, index) for each."""
        address, offset, size = self.table
        found = []
        for at in range(0, size - 23, 8):
            magic, _, pointer, index = struct.unpack_from("<IIQQ", self.content, offset + at)
            if magic in (HIPF, HIPK, KPKW):
                _, target = self.addends.get(address + at + 8, (None, pointer - self.base))
                found.append((magic, self.at(target), index))
        return found


@functools.cache
def _canvas(windows):
    return Binary(binary("windows/canvas.dll" if windows else "canvas.so"))


def library(*bundles, order=None, windows=False):
    """A library that really loads. Its six wrappers point at `bundles`, in turn or by `order`."""
    canvas = _canvas(windows)
    content = bytearray(canvas.content)
    address, offset, size = canvas.sections[".hip_fat" if windows else ".hip_fatbin"]
    starts, position = [], 0
    for stored in bundles:
        assert position + len(stored) <= size
        content[offset + position : offset + position + len(stored)] = stored
        starts.append(address + position)
        position += len(stored) + -len(stored) % 4096
    for number in range(6):
        target = starts[order[number] if order else number % len(starts)]
        slot = 24 * number + 8
        field, _ = canvas.addends.get(canvas.table[0] + slot, (canvas.table[1] + slot, None))
        struct.pack_into("<Q", content, field, canvas.base + target)
    return bytes(content)


def form_of(stored):
    return struct.unpack_from("<HH", stored, 4) if stored[:4] == b"CCOB" else None


def entries(stored):
    """Code objects by target id."""
    if form := form_of(stored):
        start = {1: 20, 2: 24, 3: 32}[form[0]]
        decoder = zstandard.ZstdDecompressor() if form[1] else zlib
        digest, stored = (
            stored[start - 8 : start],
            decoder.decompressobj().decompress(stored[start:]),
        )
        assert hashlib.md5(stored).digest()[:8] == digest
    found, at = {}, 32
    for _ in range(struct.unpack_from("<Q", stored, 24)[0]):
        offset, size, length = struct.unpack_from("<QQQ", stored, at)
        name = stored[at + 24 : at + 24 + length].decode()
        if not name.startswith("host"):
            found[name.partition("amdhsa-")[2].removeprefix("unknown").lstrip("-")] = stored[
                offset : offset + size
            ]
        at += 24 + length
    return found


def unpack_marker(stored):
    unpacker = msgpack.Unpacker()
    unpacker.feed(stored)
    return next(unpacker)


def pack_contents(pack):
    """A pack's table of contents, and its code objects by ordinal."""
    assert pack[:8] == b"KPAK\1\0\0\0"
    toc = msgpack.unpackb(pack[struct.unpack_from("<Q", pack, 8)[0] :])
    if toc["compression_scheme"] == "none":
        return toc, [pack[blob["offset"] :][: blob["size"]] for blob in toc["blobs"]]
    part, objects = io.BytesIO(pack[toc["zstd_offset"] :][: toc["zstd_size"]]), []
    for _ in range(int.from_bytes(part.read(4), "little")):
        objects.append(zstandard.decompress(part.read(int.from_bytes(part.read(4), "little"))))
    assert not part.read()
    return toc, objects


def listed_packs(stored):
    """The folder, and the (file name, identity) of each pack, in a marker for kpack's loader."""
    fields = stored.split(b"\0", 4000)
    rows = itertools.takewhile(lambda row: row[0], zip(fields[8::4], fields[9::4], strict=False))
    return fields[3].decode(), [(name.decode(), identity) for name, identity in rows]


def packed_bundle(pack, index):
    """The plain bundle that a pack for kpack's loader holds for a wrapper, or None."""
    assert pack[:8] == b"KPBN\1\0\0\0"
    offset, size = struct.unpack_from("<QQ", pack, 56 + 24 * index)
    return unwrapped(pack[offset : offset + size]) if size else None


def unwrapped(stored):
    """Decode all of a bundle's zstd frames at once, as the runtime does."""
    if not form_of(stored):
        return stored
    total, raw_size = struct.unpack_from("<II", stored, 8)
    frames = zstandard.ZstdDecompressor().stream_reader(stored[24:total], read_across_frames=True)
    raw = frames.read()
    assert len(raw) == raw_size
    return raw


def _offer(files, name, marker, index):
    """What the installed packs hold for one wrapper of the library `name`."""
    folder, listed = listed_packs(marker)
    offer = {}
    for file_name, identity in listed:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(name), folder, file_name))
        if files.get(path, b"")[24:56] == identity and (one := packed_bundle(files[path], index)):
            offer |= entries(one)
    return offer


def _preferences(device):
    gpu, *flags = device.split(":")
    # The order of AMD's loader: subsets of the features by falling bit mask.
    masks = list(itertools.product((True, False), repeat=len(flags)))
    names = [gpu, *([GENERICS[gpu]] if gpu in GENERICS else [])]
    return [":".join([name, *itertools.compress(flags, mask)]) for name in names for mask in masks]


parsed = functools.lru_cache(64)(lambda content: Binary(content).wrappers())


def kernels(files, name, device):
    """What each wrapper of the library `name` gives `device`, when `files` are installed."""
    wanted, results = _preferences(device), []
    for magic, target, index in parsed(files[name]):
        if magic != HIPK:
            offer = entries(target) if magic == HIPF else _offer(files, name, target, index)
            results.append(next((offer[t] for t in (*wanted, "amdgcnspirv") if t in offer), None))
            continue
        marker = unpack_marker(target)
        paths = [
            posixpath.normpath(
                posixpath.join(posixpath.dirname(name), path.replace("@GFXARCH@", t))
            )
            for path in marker["kpack_search_paths"]
            for t in wanted
        ]
        packs = [pack_contents(files[path]) for path in paths if path in files]
        listing = [
            (t, toc, objects) for t in wanted for toc, objects in packs if t in toc["gfx_arches"]
        ]
        entry = None
        if listing:
            chosen, toc, objects = listing[0]
            entry = toc["toc"].get(f"{marker['kernel_name']}#{index}", {}).get(chosen)
        results.append(entry and objects[entry["ordinal"]])
    return results


def files_of(*wheels):
    files = {}
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            files |= {name: archive.read(name) for name in archive.namelist()}
    return files
