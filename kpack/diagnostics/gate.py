"""The one place that acts on a warning's severity."""

from collections.abc import Iterable

from kpack.diagnostics.kinds import ALLOWABLE, KINDS
from kpack.diagnostics.notices import Finding, Notice, in_report_order
from kpack.errors import KpackError


class Gate:
    """Decides which warnings stop a command.

    Args:
        strict: Whether serious warnings stop it too.
        allow: The kinds that never stop it. One string may list several, separated by commas.
    """

    def __init__(self, strict: bool = False, allow: Iterable[str] = ()) -> None:
        typed = allow if isinstance(allow, str) else " ".join(allow)
        self._strict, self._allowed = strict, typed.lower().replace(",", " ").split()
        for kind in self._allowed:
            if kind not in ALLOWABLE:
                known = f"these can be allowed: {', '.join(ALLOWABLE)}"
                raise KpackError(f"'{kind}' is not a kind that can be allowed", known, kind="usage")

    def refuse(self, notices: Iterable[Notice]) -> None:
        """Raise if any of `notices` forbids writing the output."""
        stopping = []
        for notice in filter(self._counts, in_report_order(notices)):
            if notice.severity == "refused" or self._strict:
                stopping.append(notice)
        if not stopping:
            return
        stopping.sort(key=lambda notice: notice.severity != "refused")
        headline = "--strict refuses these warnings"
        if stopping[0].severity == "refused":
            headline = "the output would fail, or lose something, where the input works"
        flags = " ".join(dict.fromkeys(f"--allow {notice.kind}" for notice in stopping))
        raise KpackError(
            f"{headline}, so nothing was written",
            *(f"{notice.kind}: {notice.message}" for notice in stopping),
            f"to accept that, pass {flags}",
            kind=stopping[0].kind,
        )

    def judge(self, notices: Iterable[Notice]) -> tuple[list[Finding], tuple[Notice, ...]]:
        """Divide the notices of `verify` or `doctor` into findings and warnings."""
        findings, warnings = [], []
        for notice in in_report_order(notices):
            if self._counts(notice) and KINDS[notice.kind].is_fault:
                place, _, message = notice.message.partition(": ")
                findings.append(Finding(notice.kind, place, message))
                continue
            warnings.append(notice)
            if self._counts(notice) and self._strict:
                findings.append(Finding(notice.kind, "--strict", notice.message))
        return findings, tuple(warnings)

    def _counts(self, notice: Notice) -> bool:
        return notice.serious and notice.kind not in self._allowed
