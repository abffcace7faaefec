"""Ask a compiler what each instruction set can do. The questions are in `capabilities.toml`."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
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

    def accepts(target: TargetId, line: str) -> bool:
        return _assemble(program, target, line) is None

    def answer(target: TargetId, rule: _Rule) -> Capability:
        if "values" in rule:
            chains = map(registry.chain, registry.members(target.processor))
            values = {_listed_value(rule, chain) for chain in chains}
            return Capability(values.pop() if len(values) == 1 else None, "registry")
        if "any" in rule:
            return Capability(any(accepts(target, line) for line in rule["any"]), "probed")
        for count in sorted(rule["counts"], reverse=True):
            if accepts(target, rule["line"].format(count=count, last=count - 1)):
                return Capability(count, "probed")
        return Capability(0, "probed")

    results = []
    with ThreadPoolExecutor(jobs) as pool:
        for target in targets:
            known, tables = accepts(target, _TRIVIAL), {}
            if known:
                for title, rules in read_table("capabilities").items():
                    answers = pool.map(partial(answer, target), rules.values())
                    tables[title] = dict(zip(rules, answers, strict=True))
            results.append(TargetCapabilities(str(target), known, tables))
    return results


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
