"""Collect what `verify` or `doctor` finds, and turn it into a `Verdict`."""

from collections import Counter
from collections.abc import Iterable

from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import Finding, Notice, notice
from kpack.results import Verdict
from kpack.sizes import counted


class Report:
    def __init__(self) -> None:
        self.checked: list[str] = []
        self.lookups = 0
        self.findings: list[Finding] = []
        self.notices: list[Notice] = []
        self._skipped: list[str] = []
        self._skipped_counts: Counter[tuple[str, str]] = Counter()

    def add(self, kind: str, place: str, message: str) -> None:
        self.findings.append(Finding(kind, place, message))

    def add_each(self, kind: str, place: str, faults: Iterable[str]) -> None:
        self.findings += [Finding(kind, place, fault) for fault in faults]

    def warn(self, kind: str, message: str, harmless: bool = False) -> None:
        """Add a warning. If it can become a finding, start `message` with a place and a colon."""
        self.notices.append(notice(kind, message, harmless))

    def skip(self, phrase: str) -> None:
        """Record something that was not checked."""
        self._skipped.append(phrase)

    def skip_one(self, noun: str, phrase: str) -> None:
        """Record one more `noun` that was not checked. `phrase` has a `{}` for their number."""
        self._skipped_counts[noun, phrase] += 1

    def verdict(self, gate: Gate) -> Verdict:
        counts = self._skipped_counts.items()
        unchecked = [phrase.format(counted(count, noun)) for (noun, phrase), count in counts]
        faults, notices = gate.judge(self.notices)
        findings = tuple(dict.fromkeys([*self.findings, *faults]))
        return Verdict(
            ok=not findings,
            checked=tuple(self.checked),
            lookups=self.lookups,
            findings=findings,
            notices=notices,
            unchecked=(*unchecked, *dict.fromkeys(self._skipped)),
        )
