"""`split-python-wheels`: `split` with the flags and defaults of AMD's splitter."""

from argparse import Namespace

import kpack
from kpack.cli.options import AddParser, add_allow, add_resources, command, path
from kpack.cli.split_report import report_split
from kpack.cli.terminal import progress_bar


def register(add_parser: AddParser) -> None:
    parser = command(
        add_parser, "split-python-wheels", _run, "split, with the flags of AMD's splitter"
    )
    add = parser.add_argument
    add("--input", required=True, metavar="WHEEL", help="a wheel or an unpacked one")
    add("--output-dir", required=True, type=path, metavar="DIR")
    add("--device-package-prefix", required=True, metavar="NAME")
    add("--overlay-root", required=True, metavar="DIR", help="the package folder that gets .kpack/")
    add("--device-requires-dist", nargs="*", action="extend", default=[], metavar="REQUIREMENT")
    add("--output-format", choices=("wheel", "directory"), default="wheel")
    add("--wheel-type", metavar="TYPE", help="torch-fat moves PyTorch's kernel databases")
    add(
        "--databases",
        nargs="*",
        metavar="NAME",
        help="the databases to move; overrides --wheel-type",
    )
    add("--compression", choices=("none", "zstd"), default="zstd")
    add("--compression-level", type=int, choices=range(1, 23), default=3, metavar="N")
    add("--generate-variant-wheel", action="store_true")
    add("--variant-label", default="variant", metavar="LABEL")
    add("--clang-offload-bundler", metavar="PATH", help="accepted and not used")
    add_allow(parser)
    add_resources(parser, default_jobs=1)


def _run(options: Namespace) -> int:
    # Imported here, so that the other commands do not pay for it.
    from kpack.gpus.databases import preset

    databases = options.databases
    if databases is None:
        databases = preset(options.wheel_type) if options.wheel_type else []
    with progress_bar(options) as progress:
        result = kpack.split(
            overlay_root=options.overlay_root,
            allow=options.allow,
            registry=options.registry,
            jobs=options.jobs,
            tmp_dir=options.tmp_dir,
            progress=progress,
            wheels=options.input,
            out=options.output_dir,
            by="target",
            loader="rocm",
            default="none",
            prefix=options.device_package_prefix,
            device_requires=options.device_requires_dist,
            databases=databases,
            compression_level=options.compression_level if options.compression == "zstd" else 0,
            variant_label=options.variant_label if options.generate_variant_wheel else None,
            unpacked=options.output_format == "directory",
        )
    return report_split(result, options)
