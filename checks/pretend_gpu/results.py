"""What a probe saw, read from the files that probe.c leaves."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class GpuResult:
    """The launches on one GPU."""

    gpu: str  # as the runtime names it, with its feature modes
    launched: int = 0  # launches that returned, with or without an error
    failed: int = 0
    errors: dict[str, int] = field(default_factory=dict)  # failed launches, by HIP error or `abort`
    crashed: bool = False  # the process died while launching on this GPU
    code_objects: dict[str, int] = field(default_factory=dict)  # those loaded, by target
    digest: str | None = None  # of the loaded code objects' bytes, in order of loading
    variables: list[str] = field(default_factory=list)  # each one's first byte, or why it has none


@dataclass
class LibraryResult:
    """One process, which opened one library."""

    library: str
    ok: bool = False  # there were kernels, and every launch succeeded
    kernels: int = 0  # how many the library registered
    abandoned_constructors: int = 0  # those that called into a dependency that is not there
    crash: str | None = None  # a signal's name, an exit status or `timeout`
    error: str | None = None  # why nothing could be launched
    listed: list[int] = field(default_factory=list)  # the runtime's GPUs, by the driver's order
    gpus: list[GpuResult] = field(default_factory=list)  # those after a crash are left out
    cost: tuple[float, float] | None = None  # seconds and private MB, if a variable asks for them
    messages: str = field(default="", compare=False)  # all that the process printed


def read_events(work: Path, result: LibraryResult) -> None:
    """Add to `result` what the probe wrote in the folder `work`."""
    for kind, text in _events(work):
        if kind == "kernel":
            result.kernels += 1
        elif kind == "abandoned":
            result.abandoned_constructors += 1
        elif kind == "error":
            result.error = text
        elif kind == "listed":
            result.listed.append(int(text.split(":")[1], 16) - 1)  # from its PCI bus
        elif kind == "gpu":
            result.gpus.append(GpuResult(text))
        elif kind == "launch":
            _add_launch(result.gpus[-1], text)
        elif kind == "cost":
            seconds, kilobytes = map(float, text.split())
            result.cost = seconds, kilobytes * 1024 / 1e6
        elif kind == "variable":
            result.gpus[-1].variables.append(text)
        elif kind == "code":
            _add_code_object(result.gpus[-1], (work / text).read_bytes())


def endings(work: Path) -> list[int]:
    """The exit status of each machine's process; a signal's number is negative."""
    return [int(text) for kind, text in _events(work) if kind == "ended"]


def _events(work: Path) -> Iterator[tuple[str, str]]:
    if (work / "events").exists():
        for line in (work / "events").read_text().splitlines():
            kind, _, text = line.partition(" ")
            yield kind, text


def _add_launch(gpu: GpuResult, status: str) -> None:
    gpu.launched += 1
    if status != "hipSuccess":
        gpu.failed += 1
        gpu.errors[status] = gpu.errors.get(status, 0) + 1


def _add_code_object(gpu: GpuResult, code: bytes) -> None:
    target = _target_of(code)
    gpu.code_objects[target] = gpu.code_objects.get(target, 0) + 1
    # Chained in order of loading, so that two objects changing places shows.
    chain = hashlib.sha256((gpu.digest or "").encode())
    chain.update(code)
    gpu.digest = chain.hexdigest()[:16]


def _target_of(code: bytes) -> str:
    """The target in a code object's notes, which are MessagePack: a length, then the text."""
    match = re.search(rb"amdhsa\.target(?:\xd9(.)|([\xa0-\xbf]))", code, re.DOTALL)
    if not match:
        return "unknown"
    long_form, short_form = match.groups()
    length = long_form[0] if long_form else short_form[0] & 31
    return code[match.end() : match.end() + length].decode().partition("--")[2]
