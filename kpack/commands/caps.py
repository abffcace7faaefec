"""`kpack caps`: ask a compiler what each instruction set can do, by `gpus/capabilities.toml`."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from kpack.errors import KpackError, os_errors_explained
from kpack.gpus.lists import TargetList, expand_groups, read_list, resolve_keys
from kpack.gpus.registry_file import RegistryFiles, load_registry
from kpack.gpus.target_id import SPIRV, TargetId
from kpack.gpus.toml_file import read_table
from kpack.io.workers import job_count
from kpack.results import StrPath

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


@os_errors_explained()
def caps(
    targets: TargetList,
    *,
    compiler: StrPath,
    registry: RegistryFiles = None,
    jobs: int | None = None,
) -> tuple[TargetCapabilities, ...]:
    """Ask `compiler` what each target's instruction set can do.

    Args:
        targets: Targets, groups and product names, as one string or several.
        compiler: The name or path of a clang with the AMDGPU back end.
        registry: Files that add to the target registry.
        jobs: How many compilers may run at once. The default is one for each core.
    """
    known = load_registry(registry)
    listed = expand_groups(resolve_keys(read_list(targets, known), known), known)
    if TargetId(SPIRV) in listed:
        raise KpackError(f"{SPIRV} is not an instruction set")
    program = shutil.which(os.fspath(compiler))
    if program is None:
        raise KpackError(f"cannot run the compiler '{compiler}': no such program")
    if complaint := _assemble(program, _CONTROL, _TRIVIAL):
        raise KpackError(f"'{compiler}' cannot assemble for AMD GPUs", complaint)

    def accepts(target: TargetId, line: str) -> bool:
        return _assemble(program, target, line) is None

    def answer(target: TargetId, rule: _Rule) -> Capability:
        if "values" in rule:
            chains = map(known.chain, known.members(target.processor))
            values = {_listed_value(rule, chain) for chain in chains}
            return Capability(values.pop() if len(values) == 1 else None, "registry")
        if "any" in rule:
            return Capability(any(accepts(target, line) for line in rule["any"]), "probed")
        for count in sorted(rule["counts"], reverse=True):
            if accepts(target, rule["line"].format(count=count, last=count - 1)):
                return Capability(count, "probed")
        return Capability(0, "probed")

    results = []
    with ThreadPoolExecutor(job_count(jobs)) as pool:
        for target in listed:
            is_known, tables = accepts(target, _TRIVIAL), {}
            if is_known:
                for title, rules in read_table("capabilities").items():
                    answers = pool.map(partial(answer, target), rules.values())
                    tables[title] = dict(zip(rules, answers, strict=True))
            results.append(TargetCapabilities(str(target), is_known, tables))
    return tuple(results)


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
