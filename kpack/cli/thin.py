"""`kpack thin`."""

from argparse import Action, Namespace
from functools import partial

import kpack
from kpack.cli.options import (
    GPUS_HELP,
    AddParser,
    Flags,
    add_output,
    add_strict,
    add_verify,
    command,
    path,
    positive,
)
from kpack.cli.reports import warn_of
from kpack.cli.terminal import complain, progress_bar, report, warn
from kpack.diagnostics.notices import messages

_SOURCE_HELP = "a wheel, its URL, a folder of wheels, a library or, with -i or -f, a requirement"
# Every form of `thin` takes these flags, each as the keyword of its name.
_WHAT_TO_KEEP = ("gpus", "exact", "compress", "effort", "registry")
_HOW_TO_RUN = ("verify", "dry_run", "strict", "allow", "jobs", "tmp_dir")


def register(add_parser: AddParser) -> None:
    summary = "keep only your GPUs' code, in wheels, libraries, an environment or any folder"
    thin = command(add_parser, "thin", _thin, summary)
    add = thin.add_argument
    add("wheels", nargs="*", type=path, metavar="SOURCE", help=_SOURCE_HELP)
    add("--env", type=path, metavar="DIR", help="thin this virtual or conda environment in place")
    add("--tree", type=path, metavar="DIR", help="thin everything below this folder in place")
    add(
        "--gpus",
        action="append",
        required=True,
        metavar="LIST",
        help=f"{GPUS_HELP}; or all, with --compress",
    )
    add("--exact", action="store_true", help="do not keep the code of the GPUs' usual overrides")
    add("--compress", action="store_true", help="write compressed bundles, for ROCm 6.2 and later")
    add("--local-version", action="store_true", help="label each wheel with its GPUs: 2.9+gfx11")
    thin.set_defaults(fetching_flags=_add_fetching(thin.add_argument_group("fetching")))
    add_output(thin)
    add_verify(thin)
    add_strict(thin)


def _add_fetching(group: Flags) -> list[Action]:
    """Add the flags for fetching. The `dest` of each is its keyword in `kpack.thin`."""
    add = group.add_argument
    switch = partial(add, action="store_true")
    files = partial(add, action="append", default=[], metavar="FILE")
    urls = partial(files, metavar="URL")
    hashes = partial(files, dest="hashes", metavar="sha256:HEX")
    return [
        files(
            "-r", "--requirement", dest="requirements", help="a requirements file or pylock.toml"
        ),
        files("-c", "--constraint", dest="constraints", help="a file that limits versions"),
        add("-i", "--index-url", metavar="URL", help="find projects, such as torch, on this index"),
        urls("--extra-index-url", dest="extra_index_urls", help="find them on this index too"),
        urls("-f", "--find-links", help="a page of links, or a folder of wheels"),
        switch("--no-index", help="look only at --find-links"),
        switch("--no-deps", help="leave out dependencies; without -r, also write no lock"),
        switch("--pre", help="accept pre-releases"),
        add("--python", type=path, help="choose wheels for this Python, environment or version"),
        add("--platform", metavar="TAG", help="choose wheels for, say, manylinux_2_28_x86_64"),
        hashes("--hash", help="download all of a wheel, to check this hash"),
        switch(
            "--trust-server", help="download only what is kept, and leave your hashes unchecked"
        ),
        add(
            "--timeout", type=positive, metavar="SECONDS", help="the longest silence (default: 20)"
        ),
    ]


def _thin(options: Namespace) -> int:
    # Imported here, so that other commands start without them.
    from kpack.cli.thin_files import report_lines
    from kpack.cli.thin_report import in_place_lines

    _check_usage(options)
    keywords = {name: getattr(options, name) for name in (*_WHAT_TO_KEEP, *_HOW_TO_RUN)}
    result: kpack.EnvironmentResult | kpack.TreeResult | kpack.Result
    with progress_bar(options) as progress:
        if options.env:
            result = kpack.thin_env(options.env, progress=progress, **keywords)
        elif options.tree:
            result = kpack.thin_tree(options.tree, progress=progress, **keywords)
        else:
            keywords |= {flag.dest: getattr(options, flag.dest) for flag in options.fetching_flags}
            keywords["local_version"] = options.local_version
            keywords["announce"] = None if options.quiet else partial(complain, "note")
            result = kpack.thin(options.wheels, options.out, progress=progress, **keywords)
    if isinstance(result, kpack.Result):
        warn_of(result, options)
        lines = report_lines(result, options)
    else:
        lines = in_place_lines(result, options.verbose)
    # A plain `Result` has warnings only for each wheel.
    warn(messages(getattr(result, "notices", ())), options)
    report(result, lines, options)
    return 0


def _check_usage(options: Namespace) -> None:
    if options.env is None and options.tree is None:
        has_input = options.wheels or options.requirements
        if not has_input or (options.out is None and not options.dry_run):
            options.parser.error("give a SOURCE or -r, and -o DIR; or --env DIR, or --tree DIR")
    elif options.env and options.tree:
        options.parser.error("give either --env or --tree")
    elif options.wheels or options.out or options.local_version:
        options.parser.error("--env and --tree take no wheels, -o or --local-version")
    elif given := [flag for flag in options.fetching_flags if getattr(options, flag.dest)]:
        options.parser.error(f"--env and --tree take no {given[0].option_strings[-1]}")
