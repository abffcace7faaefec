"""`targets`, `check`, `caps` and `detect`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import kpack
from kpack.cli.options import AddParser, add_jobs, command
from kpack.cli.terminal import complain, report, table, warn
from kpack.diagnostics.notices import messages

if TYPE_CHECKING:
    from kpack.commands.caps import Capability, TargetCapabilities
    from kpack.commands.detect import Gpu
    from kpack.commands.targets import Key

_TITLES = {
    "assembler": "Assembler capabilities",
    "architecture": "Architecture capabilities",
    "registers": "Register limits",
    "bugs": "Known assembler bugs",
}
_HIDDEN = "ROCR_, HIP_ or CUDA_VISIBLE_DEVICES leaves it out, or its device cannot be opened"


def register(add_parser: AddParser) -> None:
    targets = command(
        add_parser, "targets", _targets, "list the GPU targets, or describe one key or component"
    )
    targets.add_argument("key", nargs="*", metavar="KEY", help="a target, group or product name")
    _add_component(targets)
    targets.add_argument(
        "--cmake", action="store_true", help="print only a ;-separated list of targets"
    )

    check = command(
        add_parser, "check", _check, "check a target list before the compile, or built code's keys"
    )
    check.add_argument(
        "what", nargs="+", metavar="LIST|PATH", help="targets, or wheels, folders and binaries"
    )
    _add_component(check)

    caps = command(add_parser, "caps", _caps, "ask a compiler what each instruction set can do")
    caps.add_argument("targets", nargs="+", metavar="LIST")
    caps.add_argument(
        "--compiler", required=True, metavar="PATH", help="a clang with the AMDGPU back end"
    )
    add_jobs(caps)

    detect = command(add_parser, "detect", _detect, "print this machine's GPUs")
    detect.add_argument("--sysfs", metavar="DIR", help="where sysfs is mounted")


def _add_component(parser: ArgumentParser) -> None:
    parser.add_argument("--component", metavar="NAME", help="tensile, hiptensor or aotriton")
    lists = parser.add_mutually_exclusive_group()
    lists.add_argument("--list", metavar="NAME", help="one of the component's lists")
    lists.add_argument(
        "--asan", dest="list", action="store_const", const="asan", help="short for --list asan"
    )


def _targets(options: Namespace) -> int:
    if options.component:
        return _component(options)
    if options.list:
        options.parser.error("--list and --asan need --component")
    # A product's name may come as several arguments.
    name = " ".join(options.key) if options.key else None
    keys = kpack.targets(name, registry=options.registry)
    lines: list[str] = []
    if options.cmake:
        gpus: list[str] = []
        for key in keys:
            gpus += key.members
        lines.append(";".join(dict.fromkeys(gpus)))
    elif name is None:
        lines = _tree(keys)
    else:
        for key in keys:
            lines += _key(key)
    report(keys, lines, options)
    return 0


def _component(options: Namespace) -> int:
    if options.key:
        options.parser.error("give a key or --component, not both")
    found = kpack.component(options.component, list_name=options.list, registry=options.registry)
    if options.cmake:
        whole = kpack.check(
            "all", component=options.component, list_name=options.list, registry=options.registry
        )
        lines = [";".join(whole.targets)]
    else:
        rows = [(name, " ".join(listed)) for name, listed in found.lists.items()]
        lines = table(rows, "<<", indent="")
    report(found, lines, options)
    return 0


def _tree(keys: Sequence["Key"]) -> list[str]:
    rows = [("key", "generic", "features", "aliases")]
    generics = [("generic", "features", "runs on")]
    for key in keys:
        if key.level == "generic":
            generics.append((key.key, _features(key), " ".join(key.members)))
        else:
            name = "  " * (len(key.chain) - 1) + key.key
            features = _features(key) if key.level == "target" else ""
            rows.append((name, key.generic or "", features, " ".join(key.aliases)))
    return [*table(rows, "<<<<", indent=""), "", *table(generics, "<<<", indent="")]


def _features(key: "Key") -> str:
    return " ".join([*key.features, *(f"({name})" for name in key.disputed_features)])


def _key(key: "Key") -> list[str]:
    features = _features(key) or "none"
    if key.disputed_features:
        features += "; compilers disagree on those in brackets"
    rows = [
        ("chain", " -> ".join(key.chain)),
        ("aliases", " ".join(key.aliases) or "none"),
        ("runs on" if key.level == "generic" else "members", " ".join(key.members) or "none"),
        ("features", features),
        ("generic", key.generic or "none"),
    ]
    if key.runs_code_of:
        rows.append(("can run", f"the code of {' '.join(key.runs_code_of)}"))
    if key.usual_override:
        rows.append(("override", f"{key.usual_override} is usual"))
    if key.products:
        rows.append(("known as", ", ".join(key.products)))
    return [f"{key.key} ({key.level})", *table(rows, "<<")]


def _check(options: Namespace) -> int:
    result = kpack.check(
        options.what, component=options.component, list_name=options.list, registry=options.registry
    )
    warn(messages(result.notices), options)
    warn([f"dropped {target}: {why}" for target, why in result.dropped.items()], options)
    report(result, [";".join(result.targets)] if result.targets else [], options)
    if not result.ok:
        complain(
            "error", f"the effective list is empty: {options.component} supports none of these"
        )
        return 1
    return 0


def _caps(options: Namespace) -> int:
    found = kpack.caps(
        options.targets, compiler=options.compiler, registry=options.registry, jobs=options.jobs
    )
    report(found, _capability_tables([target for target in found if target.known]), options)
    if unknown := [target.target for target in found if not target.known]:
        complain("error", f"{options.compiler} does not know {', '.join(unknown)}")
        return 1
    return 0


def _capability_tables(found: Sequence["TargetCapabilities"]) -> Iterator[str]:
    if not found:
        return
    for name, title in _TITLES.items():
        rows = [[title, "source", *(target.target for target in found)]]
        for entry, first in found[0].tables[name].items():
            values = [_value(target.tables[name][entry]) for target in found]
            rows.append([f"  {entry}", first.source, *values])
        yield from table(rows, "<<" + ">" * len(found), indent="")
        yield ""


def _value(capability: "Capability") -> str:
    value = capability.value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "varies" if value is None else str(value)


def _detect(options: Namespace) -> int:
    gpus = kpack.detect(sysfs=options.sysfs, registry=options.registry)
    lines: list[str] = []
    warnings: list[str] = []
    for position, gpu in enumerate(gpus, start=1):
        # Scripts read these lines as a list of targets, so "hidden" goes to standard error.
        lines.append(gpu.target)
        if options.verbose:
            lines += _details(gpu)
        if gpu.hidden:
            warnings.append(f"{gpu.target}, number {position} of {len(gpus)}, is hidden: {_HIDDEN}")
        warnings += messages(gpu.notices)
    report(gpus, lines, options)
    warn(dict.fromkeys(warnings), options)
    return 0


def _details(gpu: "Gpu") -> list[str]:
    if gpu.sub_family_generic:
        generic = gpu.sub_family_generic
    elif gpu.generic:
        generic = f"none ({gpu.generic} runs on {gpu.target} itself)"
    else:
        generic = "none"
    rows = [
        ("chain", " -> ".join(gpu.chain)),
        ("generic", f"sub-family {gpu.chain[1]}: {generic}"),
        ("install", f'pip install "PACKAGE[{gpu.extra}]"'),
        ("found by", gpu.source),
        ("hidden", "yes" if gpu.hidden else "no"),
    ]
    return table(rows, "<<")
