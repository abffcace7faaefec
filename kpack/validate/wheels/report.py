"""What the passes of `verify` have to say."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import Finding, Notice
from kpack.errors import KpackError
from kpack.results import Verdict


@dataclass
class Report:
    """The fields of a `Verdict`, while they are being gathered.

    Attributes:
        unasked_keys: For each pack that hosts share, the keys that none of those seen so far asks
            for, and how many of them have been seen.
    """

    checked: list[str] = field(default_factory=list)
    lookups: int = 0
    findings: list[Finding] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    unasked_keys: dict[str, tuple[set[str], int]] = field(default_factory=dict)

    def add(self, kind: str, place: str, message: str) -> None:
        self.findings.append(Finding(kind, place, message))

    def add_each(self, kind: str, place: str, faults: Iterable[str]) -> None:
        self.findings += [Finding(kind, place, fault) for fault in faults]

    def unreadable(self, path: Path, error: KpackError) -> None:
        self.add("unreadable", path.name, "; ".join(error.lines).removeprefix(f"{path.name}: "))

    def verdict(self, gate: Gate) -> Verdict:
        faults, notices = gate.judge(self.notices)
        findings = [*self.findings, *faults]
        return Verdict(
            ok=not findings,
            checked=tuple(dict.fromkeys(self.checked)),
            lookups=self.lookups,
            findings=tuple(dict.fromkeys(findings)),
            notices=notices,
            unchecked=(*dict.fromkeys(self.unchecked), "whether the kernels run"),
        )
