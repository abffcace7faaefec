import io
import random

from kpack.io.journal import Journal

CONTENT = random.Random(0).randbytes(200)


def assert_true_to_the_content(journal):
    missing = {offset for part in journal.missing(range(200)) for offset in part}
    assert journal.size == 200 - len(missing)
    for offset in set(range(200)) - missing:
        assert journal.read(offset, 1) == CONTENT[offset : offset + 1]


def test_a_journal_that_is_cut_anywhere_can_be_finished():
    journal, chance = Journal(file := io.BytesIO(), b"key"), random.Random(1)
    for _ in range(12):
        offset = chance.randrange(200)
        for start in (offset, offset + 7):
            journal.add(start, CONTENT[start : start + 7])
    for length in range(len(file.getvalue()) + 1):
        cut = io.BytesIO(file.getvalue()[:length])
        assert_true_to_the_content(Journal(cut, b"key"))
        Journal(cut, b"key").add(0, CONTENT)
        assert Journal(cut, b"key").read(0, 200) == CONTENT
    assert Journal(file, b"key").size == journal.size > 0
    assert Journal(file, b"new").size == 0
