"""Ask a compiler what each instruction set can do. The questions are in `capabilities.toml`."""

import os
import shutil
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from kpack.errors import KpackError
from kpack.gpus.datafiles import read_table
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId

# Every instruction set has this instruction. The control target is one that every clang knows.
_TRIVIAL, _CONTROL = "s_endpgm", TargetId("gfx900")
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Capability:
    value: bool | int | None
    source: Literal["probed", "registry"]


@dataclass(frozen=True)
class TargetCapabilities:
    """`known` is false, and `tables` empty, for a target that the compiler does not know."""

    target: str
    known: bool
    tables: Mapping[str, Mapping[str, Capability]]


def probe(
    targets: Sequence[TargetId], compiler: str, registry: Registry, jobs: int
) -> list[TargetCapabilities]:
    program = shutil.which(compiler)
    if program is None:
        raise KpackError(f"cannot run the compiler '{compiler}': no such program")
    if complaint := _assemble(program, _CONTROL, _TRIVIAL):
        raise KpackError(f"'{compiler}' cannot assemble for AMD GPUs", complaint)
    tables = tomllib.loads(read_table("capabilities"))
    lines = {line for table in tables.values() for rule in table.values() for line in _lines(rule)}

    with ThreadPoolExecutor(jobs) as pool:

        def accepted(questions: list[tuple[TargetId, str]]) -> set[tuple[TargetId, str]]:
            complaints = pool.map(lambda question: _assemble(program, *question), questions)
            return {q for q, complaint in zip(questions, complaints, strict=True) if not complaint}

        known = {target for target, _ in accepted([(target, _TRIVIAL) for target in targets])}
        answers = accepted([(target, line) for target in known for line in lines])

    def describe(target: TargetId) -> dict[str, dict[str, Capability]]:
        assembles = {line for asked, line in answers if asked == target}
        chains = [registry.chain(gpu) for gpu in registry.members(target.processor)]
        return {
            title: {name: _answer(rule, assembles, chains) for name, rule in table.items()}
            for title, table in tables.items()
        }

    return [
        TargetCapabilities(str(t), t in known, describe(t) if t in known else {}) for t in targets
    ]


def _lines(rule: dict[str, Any]) -> list[str]:
    counted = [rule["line"].format(count=count, last=count - 1) for count in rule.get("counts", ())]
    return [*rule.get("any", ()), *counted]


def _answer(rule: dict[str, Any], assembles: set[str], chains: list[tuple[str, ...]]) -> Capability:
    if "values" in rule:
        found = rule["values"]
        values = {
            next((found[key] for key in chain if key in found), rule["default"]) for chain in chains
        }
        # A generic target's GPUs may differ.
        return Capability(values.pop() if len(values) == 1 else None, "registry")
    passed = [line in assembles for line in _lines(rule)]
    if "counts" in rule:
        counts = (count for count, ok in zip(rule["counts"], passed, strict=True) if ok)
        return Capability(max(counts, default=0), "probed")
    return Capability(any(passed), "probed")


def _assemble(program: str, target: TargetId, line: str) -> str | None:
    """The compiler's complaint, if it has one."""
    command = [program, "-x", "assembler", "--target=amdgcn-amd-amdhsa", f"-mcpu={target}"]
    try:
        run = subprocess.run(
            [*command, "-c", "-o", os.devnull, "-"],
            input=line + "\n",
            capture_output=True,
            encoding="latin-1",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise KpackError(f"'{program}' gave no answer in {_TIMEOUT_SECONDS} seconds") from None
    if run.returncode < 0:
        raise KpackError(f"'{program}' crashed on '{line}' for {target}")
    # Older compilers only warn of an unknown processor, and carry on with a default one.
    if run.returncode or "not a recognized processor" in run.stderr:
        return run.stderr.strip().partition("\n")[0] or f"exit status {run.returncode}"
    return None
