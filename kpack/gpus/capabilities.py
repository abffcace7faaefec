"""Ask a compiler what each instruction set can do. The questions are in `capabilities.toml`."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

from kpack.errors import KpackError
from kpack.gpus.registry import Registry
from kpack.gpus.target_id import TargetId
from kpack.gpus.toml_file import read_table

# Every instruction set has this instruction. The control target is one that every clang knows.
_TRIVIAL, _CONTROL = "s_endpgm", TargetId("gfx900")
_TIMEOUT_SECONDS = 60

# One entry of `capabilities.toml`, whose opening comment explains the fields.
_Rule = dict[str, Any]


@dataclass(frozen=True)
class Capability:
    """One fact about an instruction set.

    Attributes:
        value: Yes or no, or a count. `None` if the GPUs of a generic target differ.
        source: `probed` if the compiler was asked, `registry` if kpack's own data says so.
    """

    value: bool | int | None
    source: Literal["probed", "registry"]


@dataclass(frozen=True)
class TargetCapabilities:
    """What one target's instruction set can do.

    Attributes:
        target: The target, with any features.
        known: Whether the compiler knows it. If not, `tables` is empty.
        tables: The capabilities by name, in the tables `assembler`, `architecture`, `registers`
            and `bugs`.
    """

    target: str
    known: bool
    tables: Mapping[str, Mapping[str, Capability]]


def probe(
    targets: Sequence[TargetId], compiler: str, registry: Registry, jobs: int
) -> list[TargetCapabilities]:
    """Find each target's capabilities by running `compiler`, up to `jobs` times in parallel."""
    program = shutil.which(compiler)
    if program is None:
        raise KpackError(f"cannot run the compiler '{compiler}': no such program")
    if complaint := _assemble(program, _CONTROL, _TRIVIAL):
        raise KpackError(f"'{compiler}' cannot assemble for AMD GPUs", complaint)
    rules: dict[str, dict[str, _Rule]] = read_table("capabilities")
    lines: set[str] = set()
    for table in rules.values():
        for rule in table.values():
            lines.update(_lines(rule))

    known = _accepted_lines(program, targets, {_TRIVIAL}, jobs)
    accepted = _accepted_lines(program, list(known), lines, jobs)

    results = []
    for target in targets:
        tables = {}
        if target in known:
            chains = [registry.chain(gpu) for gpu in registry.members(target.processor)]
            own = accepted.get(target, set())
            for title, table in rules.items():
                tables[title] = {name: _answer(rule, own, chains) for name, rule in table.items()}
        results.append(TargetCapabilities(str(target), target in known, tables))
    return results


def _accepted_lines(
    program: str, targets: Sequence[TargetId], lines: set[str], jobs: int
) -> dict[TargetId, set[str]]:
    """Find the `lines` that assemble for each target. A target that accepts none is left out."""
    questions = list(product(targets, lines))
    accepted: dict[TargetId, set[str]] = {}
    with ThreadPoolExecutor(jobs) as pool:
        complaints = pool.map(lambda question: _assemble(program, *question), questions)
        for (target, line), complaint in zip(questions, complaints, strict=True):
            if complaint is None:
                accepted.setdefault(target, set()).add(line)
    return accepted


def _lines(rule: _Rule) -> list[str]:
    """Return the lines of assembly that `rule` tests."""
    counted = [_counted_line(rule, count) for count in rule.get("counts", ())]
    return [*rule.get("any", ()), *counted]


def _counted_line(rule: _Rule, count: int) -> str:
    return str(rule["line"]).format(count=count, last=count - 1)


def _answer(rule: _Rule, accepted: set[str], chains: list[tuple[str, ...]]) -> Capability:
    """Evaluate `rule` for a target, given the lines it accepts and its GPUs' `Registry.chain`s."""
    if "values" in rule:
        values = {_listed_value(rule, chain) for chain in chains}
        return Capability(values.pop() if len(values) == 1 else None, "registry")
    if "counts" in rule:
        counts = [count for count in rule["counts"] if _counted_line(rule, count) in accepted]
        return Capability(max(counts, default=0), "probed")
    return Capability(not accepted.isdisjoint(rule["any"]), "probed")


def _listed_value(rule: _Rule, chain: tuple[str, ...]) -> Any:
    """Return the value that `rule` lists for the GPU, or else for its nearest group."""
    for key in chain:
        if key in rule["values"]:
            return rule["values"][key]
    return rule["default"]


def _assemble(program: str, target: TargetId, line: str) -> str | None:
    """Assemble `line`. Returns the compiler's error message, or None on success."""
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
