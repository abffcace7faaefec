"""Warnings. Each has a stable kind, and `--strict` turns the serious ones into a refusal."""

from collections.abc import Iterable
from dataclasses import dataclass

from kpack.errors import KpackError


@dataclass(frozen=True)
class Notice:
    """One warning.

    Attributes:
        kind: A stable name for programs to test. docs/findings.md lists them all.
        message: The text for people. Its wording may change.
        serious: Whether the output may not run, or is not worth having.
    """

    kind: str
    message: str
    serious: bool


def note(kind: str, message: str) -> Notice:
    """A harmless warning."""
    return Notice(kind, message, serious=False)


def hazard(kind: str, message: str) -> Notice:
    """A warning that the output may not run, or is not worth having."""
    return Notice(kind, message, serious=True)


def in_report_order(notices: Iterable[Notice]) -> tuple[Notice, ...]:
    """Each notice once, the serious ones first."""
    return tuple(sorted(dict.fromkeys(notices), key=lambda notice: not notice.serious))


def messages(notices: Iterable[Notice]) -> tuple[str, ...]:
    return tuple(notice.message for notice in notices)


def about(subject: str, notices: Iterable[Notice]) -> list[Notice]:
    """`notices`, each starting with the wheel or package that it concerns."""
    return [Notice(n.kind, f"{subject}: {n.message}", n.serious) for n in notices]


def refuse_serious(notices: Iterable[Notice]) -> None:
    """What `--strict` does."""
    lines = [f"{notice.kind}: {notice.message}" for notice in notices if notice.serious]
    if lines:
        raise KpackError("--strict refuses these warnings, so nothing was written", *lines)
