"""The reports that several commands share: on the wheels written, and on a verdict."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

from kpack.cli.terminal import complain, report, table, warn
from kpack.diagnostics.kinds import KINDS
from kpack.diagnostics.notices import about, in_report_order, messages
from kpack.results import Result, Verdict, WheelResult
from kpack.sizes import counted, format_size

_FINDINGS_SHOWN = 60


def warn_of(result: Result, options: Namespace) -> None:
    """Print the warnings of all wheels, the serious ones first."""
    notices = []
    for wheel in result.wheels:
        notices += about(wheel.source.name, wheel.notices)
    warn(messages(in_report_order(notices)), options)


def wheel_lines(wheel: WheelResult, show_scratch: bool, verbose: bool = False) -> Iterator[str]:
    """Yield the lines that describe one input and its outputs."""
    yield f"{wheel.source.name} ({format_size(wheel.size)})"
    switch = [] if verbose else [output for output in wheel.outputs if output.role == "switch"]
    rows = [
        (output.role, format_size(output.size), output.path.name)
        for output in wheel.outputs
        if output not in switch
    ]
    if switch:
        project = switch[0].path.name.partition("-")[0]
        size = format_size(sum(output.size for output in switch))
        rows.append(("switch", size, f"{project}-*.whl, in {len(switch)} versions"))
    yield from table(rows, "<><")
    if wheel.outputs[0].role == "copy":
        yield "  Copied unchanged: no device code to take out."
    if show_scratch:
        yield f"  Scratch space: {format_size(wheel.scratch_bytes)}"


def closing_lines(result: Result) -> Iterator[str]:
    if result.verified:
        yield "Verified: each GPU gets the code objects that it got from the input."
        for wheel in result.wheels:
            for notice in wheel.notices:
                if notice.serious:
                    yield f"  But {wheel.source.name}: {notice.message}"
    if result.dry_run:
        yield "Dry run: nothing was written."


def report_verdict(
    verdict: Verdict, summary: str, options: Namespace, caveats: Iterable[str] = ()
) -> int:
    """Print the findings and `summary`, plus `caveats` if all is ok. Return the exit status."""
    warn(messages(verdict.notices), options)
    lines = [f"checked {name}" for name in verdict.checked] if options.verbose else []
    shown = verdict.findings if options.verbose else verdict.findings[:_FINDINGS_SHOWN]
    lines += [f"{finding.kind}: {finding}" for finding in shown]
    if len(shown) < len(verdict.findings):
        lines.append("and more; -v shows them all")
    if verdict.unchecked:
        summary += f". Not checked: {'; '.join(verdict.unchecked)}"
    # A fault that --allow accepted still fails at run time, so it is never reported as "ok".
    has_fault = any(notice.serious and KINDS[notice.kind].is_fault for notice in verdict.notices)
    word = "checked" if not verdict.ok else "accepted" if has_fault else "ok"
    lines.append(f"{word}: {summary}")
    if verdict.ok:
        lines += [f"  But {caveat}" for caveat in caveats]
    report(verdict, lines, options)
    if verdict.ok:
        return 0
    complain("error", f"found {counted(len(verdict.findings), 'problem')}")
    return 1
