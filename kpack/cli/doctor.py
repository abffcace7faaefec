"""`kpack doctor`."""

from argparse import Namespace

import kpack
from kpack.cli.options import AddParser, add_jobs, command, path
from kpack.cli.reports import report_verdict
from kpack.sizes import counted


def register(add_parser: AddParser) -> None:
    doctor = command(add_parser, "doctor", _doctor, "find out why a GPU finds no kernel")
    add = doctor.add_argument
    add("paths", nargs="*", type=path, metavar="PATH", help="any folder, or a single binary")
    add("--env", type=path, metavar="DIR", help="the environment (default: the active one)")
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
    examined = counted(len(verdict.checked), "place" if options.paths else "package")
    lookups = counted(verdict.lookups, "kernel lookup")
    summary = f"{examined} with GPU code, {lookups}, the files that these GPUs need"
    return report_verdict(verdict, summary, options)
