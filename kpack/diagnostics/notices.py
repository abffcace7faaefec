"""Warnings and findings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from kpack.diagnostics.kinds import KINDS, Severity


@dataclass(frozen=True)
class Notice:
    """One warning.

    Attributes:
        kind: A stable name for programs to test. docs/findings.md lists them all.
        message: The text for people. Its wording may change.
        serious: Whether it is more than a note.
        severity: `refused`, `serious` or `note`. `refused` is in a result only if it was allowed.
    """

    kind: str
    message: str
    serious: bool
    severity: Severity


@dataclass(frozen=True)
class Finding:
    """A fault that `verify` or `doctor` found.

    Attributes:
        kind: A stable name for programs to test. docs/findings.md lists them all.
        place: The wheel, package or file that has the fault.
        message: What is wrong and, where kpack can tell, how to fix it.
    """

    kind: str
    place: str
    message: str

    def __post_init__(self) -> None:
        assert self.kind in KINDS, self.kind

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


def notice(kind: str, message: str, harmless: bool = False) -> Notice:
    """Make a warning, with the severity that the table gives its kind."""
    row = KINDS[kind]
    assert row.may_be_harmless or not harmless, kind
    severity: Severity = "note" if harmless else row.severity
    return Notice(kind, message, severity != "note", severity)


def in_report_order(notices: Iterable[Notice]) -> tuple[Notice, ...]:
    """Drop duplicates, and put the serious notices first."""
    return tuple(sorted(dict.fromkeys(notices), key=lambda notice: not notice.serious))


def messages(notices: Iterable[Notice]) -> tuple[str, ...]:
    return tuple(notice.message for notice in notices)


def about(subject: str, notices: Iterable[Notice]) -> list[Notice]:
    """Prefix each message with `subject`, the wheel or package that it is about."""
    return [replace(notice, message=f"{subject}: {notice.message}") for notice in notices]
