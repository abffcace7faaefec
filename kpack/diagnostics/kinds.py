"""The table of kinds. docs/findings.md explains each, and a test compares it with this table."""

from typing import Literal, NamedTuple

# error: the command cannot go on. finding: a fault that `verify` or `doctor` looks for.
# The other three are warnings:
#   refused: the output would fail, or lose something, where the input works.
#   serious: the input has this fault too, or the output is not worth having.
#   note:    harmless.
Severity = Literal["error", "finding", "refused", "serious", "note"]


class Kind(NamedTuple):
    """One row of the table.

    Attributes:
        severity: Decides what the gate does with this kind.
        is_fault: Whether `verify` and `doctor` report it as a finding.
        may_be_harmless: Whether `notice(..., harmless=True)` may lower it to a note.
    """

    severity: Severity
    is_fault: bool = False
    may_be_harmless: bool = False


_ERROR = Kind("error")
_FINDING = Kind("finding", is_fault=True)
_REFUSED = Kind("refused", is_fault=True)
_SERIOUS = Kind("serious")
_SERIOUS_FAULT = Kind("serious", is_fault=True)
_NOTE = Kind("note")

KINDS = {
    "already-published": _ERROR,
    "bad-input": _ERROR,
    "builds-differ": _ERROR,
    "gpu-dropped": _ERROR,
    "host-dropped": _ERROR,
    "interrupted": _ERROR,
    "needs-combine": _ERROR,
    "network": _ERROR,
    "system": _ERROR,
    "usage": _ERROR,
    #
    "altered": _FINDING,
    "binary": _FINDING,
    "changed-file": _FINDING,
    "damaged-file": _FINDING,
    "damaged-join": _FINDING,
    "damaged-pack": _FINDING,
    "database-path": _FINDING,
    "extras": _FINDING,
    "host-code": _FINDING,
    "hosts-disagree": _FINDING,
    "linked-files": _FINDING,
    "manifest": _FINDING,
    "metadata": _FINDING,
    "missing-file": _FINDING,
    "missing-kernel": _FINDING,
    "missing-pack": _FINDING,
    "missing-wheel": _FINDING,
    "no-code": _FINDING,
    "no-original": _FINDING,
    "no-rocm": _FINDING,
    "other-build": _FINDING,
    "other-gpu": _FINDING,
    "ownership": _FINDING,
    "record": _FINDING,
    "runtime": _FINDING,
    "set-override": _FINDING,
    "stale-file": _FINDING,
    "stray-wheel": _FINDING,
    "tags": _FINDING,
    "unfinished": _FINDING,
    "unreadable-id": _FINDING,
    "wrong-index": _FINDING,
    "wrong-kernel": _FINDING,
    "zip": _FINDING,
    #
    "attributes-lost": _REFUSED,
    "few-kernels": _REFUSED,
    "gpu-order": _REFUSED,
    "lacks-gpu": _REFUSED,
    "linked-libraries": _REFUSED,
    "needs-override": _REFUSED,
    "old-runtime": _REFUSED,
    "other-thinning": _REFUSED,
    "own-gpu": _REFUSED,
    "owner-changed": _REFUSED,
    "signature-dropped": _REFUSED,
    "stale-files": _REFUSED,
    #
    "broken-library": _SERIOUS_FAULT,
    "fixed-paths": _SERIOUS,
    "generic-only": _SERIOUS._replace(may_be_harmless=True),
    "larger-download": _SERIOUS,
    "left-alone": _SERIOUS._replace(may_be_harmless=True),
    "missing-database": _SERIOUS_FAULT._replace(may_be_harmless=True),
    "missing-kernels": _SERIOUS,
    "mixed-gpus": _SERIOUS_FAULT,
    "override-conflict": _SERIOUS_FAULT,
    "override-mismatch": _SERIOUS,
    "pypi-refuses": _SERIOUS,
    "split-without-packs": _SERIOUS_FAULT,
    "unchanged": _SERIOUS,
    "unreadable": _SERIOUS_FAULT._replace(may_be_harmless=True),
    "unserved-gpu": _SERIOUS._replace(may_be_harmless=True),
    #
    "already-split": _NOTE,
    "code-kept": _NOTE,
    "database-kept": _NOTE,
    "disputed-feature": _NOTE,
    "gfx1250-revision": _NOTE,
    "left-whole": _NOTE,
    "leftover-wheel": _NOTE,
    "link-target": _NOTE,
    "local-version": _NOTE,
    "long-paths": _NOTE,
    "needs-rocm-6.2": _NOTE,
    "no-device-code": _NOTE,
    "no-gpu-code": _NOTE,
    "no-runtime": _NOTE,
    "not-checked": _NOTE,
    "not-shared": _NOTE,
    "outside-link": _NOTE,
    "override": _NOTE,
    "pack-path": _NOTE,
    "partial": _NOTE,
    "same-as-original": _NOTE,
    "source-left": _NOTE,
    "stale-checksums": _NOTE,
    "stale-sbom": _NOTE,
    "system-runtime": _NOTE,
    "too-large-for-pypi": _NOTE,
    "unknown-key": _NOTE,
    "unread-files": _NOTE,
    "unused-wheel": _NOTE,
    "wrong-record": _NOTE,
}

# The kinds that the gate can stop at, and that `--allow` therefore takes.
ALLOWABLE = tuple(name for name, kind in KINDS.items() if kind.severity in ("refused", "serious"))
