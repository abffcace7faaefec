"""`kpack doctor`."""

from argparse import Namespace

import kpack
from kpack.cli.options import (
    AddParser,
    add_jobs,
    command,
)
from kpack.cli.reports import (
    report_verdict,
)
from kpack.sizes import counted


def register(add_parser: AddParser) -> None:
    doctor = command(add_parser, "doctor", _doctor, "find out why a GPU finds no kernel")
    doctor.add_argument("--env", metavar="DIR", help="the environment (default: the active one)")
    doctor.add_argument(
        "--gpus", action="append", metavar="LIST", help="the GPUs (default: this machine's)"
    )
    add_jobs(doctor)


def _doctor(options: Namespace) -> int:
    verdict = kpack.doctor(
        options.env, gpus=options.gpus or "auto", registry=options.registry, jobs=options.jobs
    )
    packages = counted(len(verdict.checked), "package")
    return report_verdict(
        verdict, f"{packages} with GPU code, {counted(verdict.lookups, 'kernel lookup')}", options
    )
