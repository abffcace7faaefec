"""The manual lists every kind of finding and warning that the source can give."""

import re

from tests.support import ROOT

KIND = re.compile(
    r'\b(?:note|hazard|Notice|Finding|_finding|add|add_each|find)\(\s*"([a-z][a-z0-9-]+)",'
)


def test_every_kind_is_listed():
    kinds = set()
    for path in (ROOT / "kpack").rglob("*.py"):
        if "cli" not in path.relative_to(ROOT).parts:
            kinds.update(KIND.findall(path.read_text(encoding="utf-8")))
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    assert {"wrong-kernel", "old-runtime", "hosts-disagree"} <= kinds
    assert kinds - set(re.findall(r"`([a-z0-9-]+)`", page)) == set()
