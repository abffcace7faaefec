"""Find the references in x86-64 code.

Only a disassembler can tell a displacement from a constant that happens to look like one. It
starts afresh at each function, so that data between functions cannot put it out of step.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from iced_x86 import Code, Decoder, OpKind, Register

from kpack.proofs.sameness.layout import LoadedSection, SectionReader, SectionRole
from kpack.proofs.sameness.program import Program
from kpack.proofs.sameness.references import References
from kpack.proofs.sameness.strays import Strays

# With these, `filter` skips most instructions without running any Python.
_IS_RELATIVE = attrgetter("is_ip_rel_memory_operand")
_IS_BRANCH = attrgetter("near_branch_target")
_IS_INVALID = attrgetter("is_invalid")
_MAYBE_JUMP_TO_REGISTER = re.compile(rb"\xff[\xe0-\xe7]")
_PADDING = b"\xcc\x90\0"
_SHORTEST_REFERENCE = 5


class _Piece(NamedTuple):
    address: int
    content: bytes
    may_be_data: bool = False


def find_code_references(program: Program, references: References, strays: Strays) -> None:
    """Record each reference in code or in a jump table that must differ in some build."""
    code = [number for number, part in enumerate(program.parts) if part.role is SectionRole.CODE]
    search = _Search(
        references, strays, program.has_image_offsets, not references.move_together(code)
    )
    for number in code:
        apart = references.zones_apart(number)
        if any(apart):
            for piece in _pieces(program.parts[number], program.functions()):
                search.read(piece, apart)
    search.read_jump_tables()


def _pieces(part: LoadedSection, functions: Iterable[range]) -> Iterator[_Piece]:
    """Yield each function in `part`, and the bytes between functions."""
    reader, position, end = SectionReader(part), part.address, part.address + part.content.size
    for function in chain(functions, [range(end, end)]):
        if not position <= function.start <= function.stop <= end:
            continue
        if function.start - position >= _SHORTEST_REFERENCE:
            gap = reader.read(position, function.start - position).lstrip(b"\0")
            position = function.start - len(gap)
            if gap.strip(_PADDING):
                # Some functions have no unwind data, and assembly code keeps its constants here.
                invalid = next(filter(_IS_INVALID, Decoder(64, gap)), None)
                is_code = invalid is None
                yield _Piece(position, gap if invalid is None else gap[: invalid.ip], not is_code)
        if function:
            yield _Piece(function.start, reader.read(function.start, len(function)))
        position = function.stop


class _Search:
    def __init__(
        self, references: References, strays: Strays, image_offsets: bool, branches: bool
    ) -> None:
        self._references, self._strays, self._branches = references, strays, branches
        self._moving = references.zones_apart(None) if image_offsets else None
        # Possible jump tables: each address taken by a function that jumps to a register, and
        # that function's range.
        self._tables: dict[int, range] = {}

    def read(self, piece: _Piece, apart: list[bool]) -> None:
        """Disassemble one function. `apart` marks the zones that move relative to it."""
        (address, content, may_be_data), references = piece, self._references
        bounds = references.bounds
        decoder, taken, takes_image_base = Decoder(64, content, ip=address), [], False
        function, may_stray = range(address, address + len(content) + 1), self._strays.matter
        for instruction in filter(_IS_RELATIVE, decoder):
            target = instruction.ip_rel_memory_address
            # Any other instruction reads or writes its target, which is therefore no stray.
            is_taken = instruction.code == Code.LEA_R64_M
            if is_taken and may_stray and not may_be_data:
                self._strays.note_instruction(instruction.ip, target, function)
            if apart[bisect_right(bounds, target)]:
                offset = decoder.get_constant_offsets(instruction).displacement_offset
                # A target after the last section means that data was decoded as an instruction.
                may_stay = may_be_data or target > bounds[-1]
                references.distance(instruction.ip + offset, target, may_stay)
                if is_taken:
                    taken.append(target)
            elif not target:
                takes_image_base = True
        if taken and _jumps_to_register(content):
            self._tables.update(dict.fromkeys(taken, function))
        if self._branches:
            for instruction in filter(_IS_BRANCH, Decoder(64, content, ip=address)):
                if instruction.len >= _SHORTEST_REFERENCE:
                    target = instruction.near_branch_target
                    may_stay = may_be_data or target > bounds[-1]
                    references.distance(instruction.next_ip - 4, target, may_stay)
        if takes_image_base and self._moving:
            self._read_image_offsets(Decoder(64, content, ip=address), self._moving)

    def _read_image_offsets(self, decoder: Decoder, moving: list[bool]) -> None:
        """Record array accesses in Microsoft's form, `[image base + index + array's offset]`."""
        references = self._references
        for instruction in decoder:
            if Register.NONE in (instruction.memory_base, instruction.memory_index):
                continue
            target, offsets = instruction.memory_displacement, decoder.get_constant_offsets
            if references.part_at(target) and moving[bisect_right(references.bounds, target)]:
                references.image_offset(instruction.ip + offsets(instruction).displacement_offset)

    def read_jump_tables(self) -> None:
        """Record the distances from each `switch` table to its cases. Nothing marks its end."""
        references, starts = self._references, sorted(self._tables)
        readers = {part.address: SectionReader(part) for part in references.parts}
        for table, following in zip(starts, [*starts[1:], 1 << 64], strict=False):
            part, function = references.part_at(table), self._tables[table]
            if part is None or part.role is not SectionRole.DATA:
                continue
            cases: list[int] = []
            certain = 0
            for entry in range(table, min(following, part.address + part.content.size) - 3, 4):
                case = table + readers[part.address].number(entry, signed=True)
                if case in function:
                    certain = len(cases) + 1
                elif not (owner := references.part_at(case)) or owner.role is not SectionRole.CODE:
                    break
                cases.append(case)
            if not certain:
                continue
            # After the last case in the function may come cases that GCC moved out of it.
            for number, case in enumerate(cases):
                references.distance(table + 4 * number, case, may_stay=number >= certain)


def _jumps_to_register(content: bytes) -> bool:
    return bool(_MAYBE_JUMP_TO_REGISTER.search(content)) and any(
        instruction.code == Code.JMP_RM64 and instruction.op0_kind == OpKind.REGISTER
        for instruction in Decoder(64, content)
    )
