"""The manual's page of kinds, the table and the source all agree."""

import re

from kpack.diagnostics.kinds import KINDS
from tests.support import ROOT

SEVERITIES = {"Refused": "refused", "Serious": "serious", "Notes": "note", "Errors": "error"}


def test_the_manual_gives_each_kind_its_severity():
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    listed, faults = {}, set()
    for section in page.split("\n## ")[1:]:
        severity = SEVERITIES.get(section.partition("\n")[0], "finding")
        for kind, mark in re.findall(r"^\| `([\w.-]+)`( \(fault\))? \|", section, re.MULTILINE):
            # A warning that is also a finding is listed as a warning first.
            listed.setdefault(kind, severity)
            if mark or severity in ("refused", "finding"):
                faults.add(kind)
    assert listed == {name: kind.severity for name, kind in KINDS.items()}
    assert faults == {name for name, kind in KINDS.items() if kind.is_fault}
