"""Prove that builds of one source for different GPUs have the same host program.

Their bytes differ, since all that follows the device code is at another address. They are the
same program if each difference is one of these:

- a reference that moved exactly as far as what it points to;
- a cuid, the compiler's id of a source file, in the name of a symbol;
- a build id, or something that is not loaded, such as debug data.

Whatever else the files hold is compared, or makes the proof refuse. `elf.py` and `pe.py` go through
the fields of their formats, and `strays.py` explains the references that cannot be judged.

The first build is disassembled once, and the others are compared with it. If they match, each
wrapper is registered by the same code, with the same kernel and variable names, in all of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from kpack.binary.elf.image import Elf
from kpack.binary.fatbin import FatBinary, Wrapper, read_image
from kpack.binary.pe.image import Pe
from kpack.errors import KpackError
from kpack.io.data import Data
from kpack.proofs.sameness.elf import ElfProgram
from kpack.proofs.sameness.layout import LoadedSection, SectionRole, Shifts, Zones
from kpack.proofs.sameness.pe import PeProgram
from kpack.proofs.sameness.program import Program
from kpack.proofs.sameness.references import References
from kpack.proofs.sameness.strays import Strays
from kpack.proofs.sameness.wording import describe, describe_strays

# Enough places in a section to name the first few functions.
_MOST_PLACES = 2000
_MOST_SECTIONS = 1000


class Host(NamedTuple):
    """One build of a binary.

    Attributes:
        binary: Its wrappers and bundles, if it has device code.
        renamed: Maps this build's library and folder names to the first build's, where they differ.
    """

    data: Data
    binary: FatBinary | None = None
    renamed: Mapping[str, str] = {}

    @property
    def wrappers(self) -> Sequence[Wrapper]:
        return self.binary.wrappers if self.binary else ()


def host_differences(first: Host, others: Sequence[Host]) -> list[list[str]]:
    """Return, for each of `others`, the functions and sections that differ from `first`.

    Raise for a kind of binary that cannot be compared.
    """
    program = _read(first)
    zones = Zones(program.parts)
    found: list[list[str | int]] = []
    moves: dict[int, Shifts] = {}
    for number, host in enumerate(others):
        other = _read(host)
        found.append(list(_shape_differences(program, other)))
        if not found[number]:
            bundles = set(zip(_bundle_addresses(first), _bundle_addresses(host), strict=False))
            moves[number] = Shifts(zones, program.parts, other.parts, bundles)

    references = References(program.parts, zones, list(moves.values()))
    strays = Strays(program, list(moves.values()), _bundle_addresses(first))
    if moves:
        program.find_references(references)
        if strays.matter:
            for place, target in program.pointers():
                strays.note_pointer(place, target)
        _find_code_references(program, references, strays)
    results = []
    for number, host in enumerate(others):
        # Read again, so that only two builds' symbols are ever in memory.
        other = _read(host)
        if number in moves:
            found[number] += _content_differences(program, other, references, moves[number])
        names = describe(program, other, found[number]) if found[number] else []
        if number in moves and (places := strays.refused(moves[number])):
            names = describe_strays(program, places[:_MOST_PLACES], names)
        results.append(names)
    return results


def _read(host: Host) -> Program:
    image = read_image(host.data)
    if image is None:
        raise KpackError("it is not a 64-bit library or program with section headers")
    program: Program
    if isinstance(image, Pe):
        program = PeProgram(image)
    else:
        assert isinstance(image, Elf)
        program = ElfProgram(image, host.wrappers, host.renamed)
    reason = program.obstacle()
    if not 0 < len(program.parts) <= _MOST_SECTIONS:
        reason = f"it has {len(program.parts):,} sections"
    if not host.binary:
        # The scan has not looked at this file. Its sections must be what the system maps.
        reason = reason or image.obstacle(None)
    if host.binary and host.binary.is_split:
        reason = "it is already split"
    if not host.binary and any(part.role is SectionRole.DEVICE_CODE for part in program.parts):
        reason = "it has device code, which --exclude would keep in the host"
    if host.binary and host.binary.pinned:
        reason = "its host code can reach device code without the HIP runtime"
    if reason := (host.binary and host.binary.obstacle) or reason:
        raise KpackError(reason)
    return program


def _bundle_addresses(host: Host) -> list[int]:
    return [wrapper.pointer.target or 0 for wrapper in host.wrappers]


def _find_code_references(program: Program, references: References, strays: Strays) -> None:
    try:
        # Imported here: iced-x86 has no wheel for some machines, where kpack must still work.
        from kpack.proofs.sameness.machine_code import find_code_references
    except ImportError:
        raise KpackError("its code cannot be read without the package iced-x86") from None
    find_code_references(program, references, strays)


def _shape(part: LoadedSection) -> tuple[object, ...]:
    has_one_size = part.role in (SectionRole.CODE, SectionRole.DATA)
    return part.name, part.attributes, (part.size, part.content.size) if has_one_size else None


def _shape_differences(first: Program, other: Program) -> Iterator[str]:
    """Yield the differences that prevent a comparison section by section."""
    ours, theirs = list(map(_shape, first.parts)), list(map(_shape, other.parts))
    unmatched = [shape for shape in ours + theirs if (shape in ours) != (shape in theirs)]
    yield from (f"section {shape[0]}" for shape in unmatched)
    if type(first) is not type(other) or (ours != theirs and not unmatched):
        yield "the order of the sections"


def _content_differences(
    first: Program, other: Program, references: References, moves: Shifts
) -> Iterator[str | int]:
    # Code first, since a function's name says the most.
    for role in (SectionRole.CODE, SectionRole.DATA):
        for number, part in enumerate(other.parts):
            if part.role is role:
                yield from islice(references.unexplained(number, part, moves), _MOST_PLACES)
    yield from islice(first.compare_tables(other, moves), _MOST_PLACES)
    theirs = other.traits()
    yield from (name for name, value in first.traits().items() if value != theirs[name])
