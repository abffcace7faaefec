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
    thin_keywords,
)
from kpack.cli.reports import warn_of
from kpack.cli.terminal import complain, progress_bar, report, warn
from kpack.cli.thin_files import report_lines
from kpack.cli.thin_in_place import thin_environment, thin_tree
from kpack.diagnostics.notices import messages

_SOURCE_HELP = "a wheel, its URL, a folder of wheels, a library or, with -i or -f, a requirement"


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
    def repeated(*flags: str, metavar: str, help: str) -> Action:
        return group.add_argument(*flags, action="append", default=[], metavar=metavar, help=help)

    def switch(flag: str, help: str) -> Action:
        return group.add_argument(flag, action="store_true", help=help)

    add = group.add_argument
    return [
        repeated("-r", "--requirement", metavar="FILE", help="a requirements file or pylock.toml"),
        repeated("-c", "--constraint", metavar="FILE", help="a file that limits versions"),
        add("-i", "--index-url", metavar="URL", help="find projects, such as torch, on this index"),
        repeated("--extra-index-url", metavar="URL", help="find them on this index too"),
        repeated(
            "-f", "--find-links", metavar="URL", help="a page of links, or a folder of wheels"
        ),
        switch("--no-index", help="look only at --find-links"),
        switch("--no-deps", help="leave out dependencies; without -r, also write no lock"),
        switch("--pre", help="accept pre-releases"),
        add("--python", type=path, help="choose wheels for this Python, environment or version"),
        add("--platform", metavar="TAG", help="choose wheels for, say, manylinux_2_28_x86_64"),
        repeated(
            "--hash", metavar="sha256:HEX", help="download all of a wheel, to check this hash"
        ),
        switch(
            "--trust-server", help="download only what is kept, and leave your hashes unchecked"
        ),
        add(
            "--timeout", type=positive, metavar="SECONDS", help="the longest silence (default: 20)"
        ),
    ]


def _thin(options: Namespace) -> int:
    if options.env is None and options.tree is None:
        has_input = options.wheels or options.requirement
        if not has_input or (options.out is None and not options.dry_run):
            options.parser.error("give a SOURCE or -r, and -o DIR; or --env DIR, or --tree DIR")
        _thin_files(options)
    elif options.env and options.tree:
        options.parser.error("give either --env or --tree")
    elif options.wheels or options.out or options.local_version:
        options.parser.error("--env and --tree take no wheels, -o or --local-version")
    elif given := [flag for flag in options.fetching_flags if getattr(options, flag.dest)]:
        options.parser.error(f"--env and --tree take no {given[0].option_strings[-1]}")
    elif options.env:
        thin_environment(options)
    else:
        thin_tree(options)
    return 0


def _thin_files(options: Namespace) -> None:
    with progress_bar(options) as progress:
        result = kpack.thin(
            options.wheels,
            options.out,
            progress=progress,
            **thin_keywords(options),
            local_version=options.local_version,
            index_url=options.index_url,
            python=options.python,
            hashes=options.hash,
            requirements=options.requirement,
            constraints=options.constraint,
            extra_index_urls=options.extra_index_url,
            find_links=options.find_links,
            no_index=options.no_index,
            no_deps=options.no_deps,
            pre=options.pre,
            platform=options.platform,
            trust_server=options.trust_server,
            timeout=options.timeout,
            announce=None if options.quiet else partial(complain, "note"),
        )
    warn_of(result, options)
    if isinstance(result, kpack.FetchResult):
        warn(messages(result.notices), options)
    report(result, report_lines(result, options), options)
