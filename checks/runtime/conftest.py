import pytest

from tests.conftest import _no_settings_from_outside  # noqa: F401

pytest.register_assert_rewrite("checks.runtime.support")


def pytest_terminal_summary(terminalreporter):
    from checks.runtime.support import FULL, totals

    if totals:
        counts = ", ".join(f"{count:,} {what}" for what, count in totals.items())
        terminalreporter.write_line(f"Compared with the fat form: {counts}. No kernel executed.")
        if not FULL:
            terminalreporter.write_line("KPACK_RUNTIME_FULL=1 gives the large wheels every GPU.")
