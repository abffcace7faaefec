"""What each severity does."""

import json

import pytest

import kpack
from kpack.diagnostics.gate import Gate
from kpack.diagnostics.notices import notice
from tests.support import wheel_of

REFUSED = notice("signature-dropped", "a.dll: unsigned")
SERIOUS = notice("larger-download", "a.whl: large")
FAULT = notice("missing-database", "a.whl: will abort")
HARMLESS = notice("missing-database", "a.whl: optional", harmless=True)
NOTE = notice("partial", "a.whl: partial")


def stopped_by(gate, *notices):
    try:
        gate.refuse(notices)
    except kpack.KpackError as error:
        return error.kind
    return None


@pytest.mark.parametrize(
    ("one", "by_default", "when_strict"),
    [
        (REFUSED, "signature-dropped", "signature-dropped"),
        (SERIOUS, None, "larger-download"),
        (FAULT, None, "missing-database"),
        (HARMLESS, None, None),
        (NOTE, None, None),
    ],
)
def test_what_stops_a_command(one, by_default, when_strict):
    assert stopped_by(Gate(), one) == by_default
    assert stopped_by(Gate(strict=True), one) == when_strict


def test_allow_accepts_only_the_kinds_that_it_names():
    assert stopped_by(Gate(True, ["signature-dropped"]), REFUSED, SERIOUS) == "larger-download"
    assert stopped_by(Gate(True, "Signature-Dropped, larger-download"), REFUSED, SERIOUS) is None


def test_a_refusal_names_the_worst_kind_and_the_flags_that_would_pass():
    with pytest.raises(kpack.KpackError, match=r"--allow signature-dropped --allow larger") as stop:
        Gate(strict=True).refuse([SERIOUS, NOTE, REFUSED])
    assert stop.value.kind == "signature-dropped"


def test_a_check_makes_findings_of_what_will_not_run():
    findings, warnings = Gate().judge([NOTE, SERIOUS, FAULT, HARMLESS, REFUSED])
    assert [str(finding) for finding in findings] == [FAULT.message, REFUSED.message]
    assert warnings == (SERIOUS, NOTE, HARMLESS)
    assert [one.kind for one in Gate(strict=True).judge([NOTE, SERIOUS])[0]] == ["larger-download"]
    (finding,), _ = Gate().judge([notice("unreadable", "demo: a.so: it is cut short")])
    assert (finding.place, finding.message) == ("demo", "a.so: it is cut short")
    assert Gate(allow=["missing-database"]).judge([FAULT]) == ([], (FAULT,))


@pytest.mark.parametrize(
    ("arguments", "status", "kind", "words"),
    [
        (["--allow", "wrong-kernel"], 2, "usage", "'wrong-kernel' is not a kind that can be"),
        (["--by", "colour"], 2, "usage", "invalid choice"),
        (["--gpus", "gfx9999"], 1, "unknown-key", "gfx9999"),
        (["--gpus", "gfx803"], 1, "bad-input", "no code for gfx803"),
        (["--gpus", "gfx1030", "--strict"], 1, "missing-kernels", "nothing was written"),
    ],
)
def test_a_failure_is_json_too(cli, tmp_path, out, arguments, status, kind, words):
    done = cli("split", wheel_of(tmp_path, "mixed-targets.so"), "-o", out, "--json", *arguments)
    error = json.loads(done.out)["error"]
    assert (done.status, error["kind"]) == (status, kind)
    assert words in error["message"]
    assert words in done.err
    assert not out.exists()


@pytest.mark.parametrize(("one", "start"), [(REFUSED, "the output would"), (SERIOUS, "--strict")])
def test_the_headline_says_who_refuses(one, start):
    with pytest.raises(kpack.KpackError, match=f"^{start}"):
        Gate(strict=True).refuse([SERIOUS, one])
