"""An output of `thin -o` that is ready to be written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kpack.diagnostics.notices import Notice, in_report_order
from kpack.io.data import FileAt
from kpack.loaders.compression import FIRST_WITH_COMPRESSION
from kpack.output.writer import Draft
from kpack.results import Output
from kpack.thinning.leftovers import largest_first
from kpack.thinning.results import Leftover, ThinResult


@dataclass(frozen=True, kw_only=True)
class ThinnedFile:
    """A thinned wheel or library, and what to report about it.

    Attributes:
        source: The input.
        size: The input's size in bytes.
        read: The input's files, from which the draft copies.
        draft: Gives the output.
        installed_before: The bytes that the input's files take once they are installed.
        installed_after: The same for the output.
        scratch_bytes: The scratch space that it took.
        needs_compression: Whether a plain bundle became a compressed one.
        notices: The warnings.
        leftovers: What stays for other GPUs.
        size_with_compress: As in `ThinResult`.
    """

    source: Path
    size: int
    read: Sequence[FileAt]
    draft: Callable[[], Draft]
    installed_before: int
    installed_after: int
    scratch_bytes: int
    needs_compression: bool
    notices: Sequence[Notice]
    leftovers: Sequence[Leftover]
    size_with_compress: int | None = None

    def result(self, output: Output) -> ThinResult:
        """The report, once the draft has been written as `output`."""
        notices = in_report_order(self.notices)
        return ThinResult(
            source=self.source,
            size=self.size,
            outputs=(output,),
            downloads=dict.fromkeys(output.gpus, output.size),
            scratch_bytes=self.scratch_bytes,
            notices=notices,
            runtime=FIRST_WITH_COMPRESSION if self.needs_compression else None,
            installed_before=self.installed_before,
            installed_after=self.installed_after,
            leftovers=largest_first(self.leftovers),
            size_with_compress=self.size_with_compress,
        )
