"""`kpack doctor`."""

from argparse import Namespace

import kpack
from kpack.cli.options import AddParser, add_jobs, command, path
from kpack.cli.reports import report_verdict
from kpack.cli.terminal import say, table
from kpack.sizes import counted


def register(add_parser: AddParser) -> None:
    doctor = command(add_parser, "doctor", _doctor, "find out why a GPU finds no kernel")
    add = doctor.add_argument
    add("paths", nargs="*", type=path, metavar="PATH", help="any folder, or a single binary")
    add(
        "--env",
        type=path,
        metavar="DIR",
        help="the environment (default: the active one, or .venv)",
    )
    add("--gpus", action="append", metavar="LIST", help="the GPUs (default: this machine's)")
    add_jobs(doctor)


def _doctor(options: Namespace) -> int:
    verdict = kpack.doctor(
        options.env,
        gpus=options.gpus or "auto",
        registry=options.registry,
        jobs=options.jobs,
        paths=options.paths or None,
    )
    if not (options.json or options.quiet):
        say(*_system_lines(verdict.system))
    examined = counted(len(verdict.checked), "place" if options.paths else "package")
    lookups = counted(verdict.lookups, "kernel lookup")
    gpus, environment = ", ".join(verdict.system.judged_gpus), verdict.system.environment
    summary = f"{examined} with GPU code, {lookups}, the files for {gpus}"
    if environment:
        summary += f" in {environment}"
    return report_verdict(verdict, summary, options)


def _system_lines(system: "kpack.System") -> list[str]:
    gpus = [*system.gpus, *(f"{gpu} (hidden)" for gpu in system.hidden_gpus)]
    rows = [("GPUs", ", ".join(gpus) or "none found")]
    rows += [("variable", f"{name}={value}") for name, value in system.variables.items()]
    runtimes = [
        f"{path} ({version})" if version else path for path, version in system.hip_runtimes.items()
    ]
    rows += [("HIP runtime", runtime) for runtime in runtimes or ["none found"]]
    if system.python:
        rows.append(("Python", system.python))
    return table([*rows, ("kpack", system.kpack)], "<<", indent="")
