"""Add one entry point to `entry_points.txt`, in a way that can be undone byte for byte.

Installers refuse a file with a group twice, or with a name twice in a group. So an entry point of
the same name is kept under another one, and the new one has to call it.
"""

import re
from typing import NamedTuple

FILE_NAME = "entry_points.txt"
_DISPLACED = b"own-"
_HEADING = b"# Added by kpack.\n"
_NEXT_GROUP = re.compile(rb"^[ \t]*\[|\Z", re.MULTILINE)
_INDENT = re.compile(rb"\s*?^([ \t]*)\S|", re.MULTILINE)


class EntryPoint(NamedTuple):
    group: str
    name: str
    value: str

    @property
    def _line(self) -> bytes:
        return f"{self.name} = {self.value}".encode()

    @property
    def _new_group(self) -> bytes:
        return _HEADING + f"[{self.group}]\n".encode() + self._line + b"\n"

    def added_to(self, text: bytes | None) -> bytes:
        """Return the file with this entry point. `text` is None if there is no file."""
        if text is None:
            return self._new_group
        group = self._group_in(text)
        if group is None:
            return text + b"\n" + self._new_group
        if own := self._namesake(text):
            at, new = own.end(1), self._line + b"\n" + own[1] + _DISPLACED
        else:
            # A line that is indented further than the one before would continue that one.
            following = _INDENT.match(text, group.end())
            assert following is not None
            at, new = group.end(), b"\n" + (following[1] or b"") + self._line
        return text[:at] + new + text[at:]

    def removed_from(self, text: bytes | None) -> bytes | None:
        """Undo `added_to`. A file without this entry point is returned as it is."""
        if text is None or text == self._new_group:
            return None
        if text.endswith(b"\n" + self._new_group):
            return text.removesuffix(b"\n" + self._new_group)
        line, displaced = re.escape(self._line), re.escape(_DISPLACED + self.name.encode())
        restored, count = re.subn(line + rb"\n[ \t]*" + displaced, self.name.encode(), text)
        return restored if count else re.sub(rb"\n[ \t]*" + line, b"", text, count=1)

    def displaces(self, text: bytes | None) -> str:
        """Return the value of the file's own entry point of this name, or "" if it has none."""
        own = self._namesake(text or b"")
        return own[2].decode(errors="replace").strip() if own else ""

    def _group_in(self, text: bytes) -> re.Match[bytes] | None:
        heading = rb"^[ \t]*\[%s\][ \t\r]*$" % re.escape(self.group.encode())
        return re.search(heading, text, re.MULTILINE)

    def _namesake(self, text: bytes) -> re.Match[bytes] | None:
        group = self._group_in(text)
        end = _NEXT_GROUP.search(text, group.end()) if group else None
        if group is None or end is None:
            return None
        line = re.compile(rb"^([ \t]*)%s[ \t]*=(.*)" % re.escape(self.name.encode()), re.MULTILINE)
        return line.search(text, group.end(), end.start())
