"""Find the addresses that a binary takes, but that do not show which section they belong to.

GCC compiles `table[i - N]` by taking the address of `table - N`, which can be anywhere. Take two
builds whose variables moved by 16 KiB, while that address stayed. Either `table` lies before the
device code and all is well, or it lies behind and N grew by 16 KiB. The files hold nothing that
tells these apart, and the same goes for an address that did move. So such a stray address is
accepted only in a build where all code and data moved together.

Nothing marks such an address if it happens to fall where ordinary ones do, as on another variable.
"""

from array import array
from bisect import bisect_right
from collections.abc import Sequence

from kpack.proofs.sameness.layout import SectionRole, Shifts
from kpack.proofs.sameness.program import Program

# An address this close to a section with variables counts as its own, as for `table[i - 1]`.
_NEAR = 1024


class Strays:
    """The stray addresses of the first build.

    Attributes:
        matter: Whether any of the other builds could be refused for one.
    """

    def __init__(self, program: Program, builds: Sequence[Shifts], bundles: Sequence[int]) -> None:
        self._program, self._places = program, list[int]()
        homes = program.homes_of_variables()
        self.matter = homes is not None and not all(map(self._moved_together, builds))
        self._edges = _edges([range(home.start - _NEAR, home.stop + _NEAR) for home in homes or ()])
        # The linker has names for the file's header and for the ends of sections.
        self._named = {
            0,
            *bundles,
            *(at for part in program.parts for at in (part.address, part.end)),
        }
        self._code = _edges(
            [
                range(part.address, part.end)
                for part in program.parts
                if part.role is SectionRole.CODE
            ]
        )
        self._functions: array[int] | None = None

    def note_pointer(self, place: int, target: int) -> None:
        """Record `place` if it holds a stray address. A table of labels points into functions."""
        if not self._is_known(target) and not _is_inside(self._code, target):
            self._places.append(place)

    def note_instruction(self, place: int, target: int, function: range) -> None:
        """Record `place`, which is in `function`, if it takes a stray address."""
        if self._is_known(target) or target in function:
            return
        # Between the functions of the unwind tables lie others, and assembly code's constants.
        if not _is_inside(self._code, target) or self._is_inside_a_function(target):
            self._places.append(place)

    def refused(self, moves: Shifts) -> list[int]:
        """Return the places that keep the build with these `moves` from being proved the same."""
        return self._places if self.matter and not self._moved_together(moves) else []

    def _is_known(self, target: int) -> bool:
        return _is_inside(self._edges, target) or target in self._named

    def _is_inside_a_function(self, target: int) -> bool:
        if self._functions is None:
            self._functions = array("Q")
            for function in self._program.functions():
                if function and function.start >= (self._functions or [0])[-1]:
                    self._functions.extend((function.start + 1, function.stop))
        return _is_inside(self._functions, target)

    def _moved_together(self, moves: Shifts) -> bool:
        pairs = zip(self._program.parts, moves.of_part, strict=True)
        roles = (SectionRole.CODE, SectionRole.DATA)
        return len({shift for part, shift in pairs if part.size and part.role in roles}) < 2


def _edges(spans: Sequence[range]) -> list[int]:
    """Return the starts and stops of rising `spans`, after joining those that overlap."""
    edges: list[int] = []
    for span in spans:
        if edges and span.start <= edges[-1]:
            edges[-1] = max(edges[-1], span.stop)
        else:
            edges += span.start, span.stop
    return edges


def _is_inside(edges: Sequence[int], address: int) -> bool:
    return bisect_right(edges, address) % 2 == 1
