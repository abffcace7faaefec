"""What the passes of `doctor` have found so far."""

from collections import Counter

from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import Finding, Notice, notice
from kpack.results import Verdict
from kpack.sizes import counted


class Report:
    """Collects what goes into the verdict.

    Attributes:
        checked: The packages, folders and binaries that have GPU code.
        findings: The faults.
        notices: The warnings.
        lookups: How often a wrapper gave code, counting each GPU and feature mode.
    """

    def __init__(self) -> None:
        self.checked: list[str] = []
        self.findings: list[Finding] = []
        self.notices: list[Notice] = []
        self.lookups = 0
        self._skipped: list[str] = []
        self._skipped_counts: Counter[tuple[str, str]] = Counter()

    def fault(self, kind: str, place: str, message: str) -> None:
        self.findings.append(Finding(kind, place, message))

    def warn(self, kind: str, message: str, harmless: bool = False) -> None:
        """Add a warning. One that may become a finding starts with its place and a colon."""
        self.notices.append(notice(kind, message, harmless))

    def skip(self, phrase: str) -> None:
        """Record something that was not checked."""
        self._skipped.append(phrase)

    def skip_one(self, noun: str, phrase: str) -> None:
        """Record one more `noun` that was not checked. `phrase` has a `{}` for their number."""
        self._skipped_counts[noun, phrase] += 1

    def verdict(self) -> Verdict:
        unchecked = []
        for (noun, phrase), count in self._skipped_counts.items():
            unchecked.append(phrase.format(counted(count, noun)))
        unchecked += dict.fromkeys(self._skipped)
        faults, notices = Gate().judge(self.notices)
        findings = tuple(dict.fromkeys([*self.findings, *faults]))
        return Verdict(
            ok=not findings,
            checked=tuple(self.checked),
            lookups=self.lookups,
            findings=findings,
            notices=notices,
            unchecked=tuple(unchecked),
        )
