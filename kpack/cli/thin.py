"""`kpack thin`."""

from argparse import Namespace

import kpack
from kpack.cli.options import GPUS_HELP, AddParser, add_output, add_verify, command, resources
from kpack.cli.reports import call, closing_lines, keywords_from, wheel_lines
from kpack.cli.terminal import progress_bar, report, table, warn
from kpack.sizes import format_size


def register(add_parser: AddParser) -> None:
    thin = command(
        add_parser, "thin", _thin, "keep only your GPUs' code, in wheels or in an environment"
    )
    thin.add_argument("wheels", nargs="*", metavar="WHEEL")
    thin.add_argument(
        "--env", metavar="DIR", help="thin this virtual or conda environment in place"
    )
    thin.add_argument("--gpus", action="append", required=True, metavar="LIST", help=GPUS_HELP)
    add_output(thin)
    add_verify(thin)


def _thin(options: Namespace) -> int:
    if options.env is None:
        if not options.wheels or options.output is None:
            options.parser.error("give wheels and -o DIR, or --env DIR")
        keywords = keywords_from(options, "gpus", "verify", "effort", "dry_run")
        thinned = call(kpack.thin, options, options.wheels, options.output, **keywords)
        for wheel in thinned.wheels:
            warn(wheel.warnings, options)
        text = [line for wheel in thinned.wheels for line in wheel_lines(wheel, options.verbose)]
        report(thinned, [*text, *closing_lines(thinned)], options)
        return 0
    if options.wheels or options.output or options.verify:
        options.parser.error("--env works in place, and takes no wheels, -o or --verify")
    with progress_bar(options) as progress:
        result = kpack.thin_env(
            options.env,
            gpus=options.gpus,
            effort=options.effort,
            dry_run=options.dry_run,
            progress=progress,
            **resources(options),
        )
    warn(result.warnings, options)
    rows = [
        (p.package, p.version, format_size(p.saved_bytes), " ".join(p.gpus))
        for p in result.packages
    ]
    total = format_size(sum(package.saved_bytes for package in result.packages))
    lines = (
        table([("package", "version", "saving", "GPUs"), *rows], "<<><", indent="")
        if rows
        else ["No installed package has GPU code."]
    )
    outcome = (
        f"Dry run: would save {total}; nothing was changed."
        if result.dry_run
        else f"Saved {total}."
    )
    report(result, [*lines, outcome], options)
    return 0
