"""`kpack thin --env` and `kpack thin --tree`."""

from argparse import Namespace
from collections.abc import Iterator

import kpack
from kpack.cli.options import thin_keywords
from kpack.cli.terminal import progress_bar, report, table, warn
from kpack.cli.thin_report import before_and_after, last_lines, leftover_lines
from kpack.diagnostics.notices import messages
from kpack.sizes import counted, format_size


def thin_environment(options: Namespace) -> None:
    with progress_bar(options) as progress:
        result = kpack.thin_env(options.env, progress=progress, **thin_keywords(options))
    warn(messages(result.notices), options)
    rows = [("package", "version", "GPU files", "after", "saving", "GPUs")]
    for package in result.packages:
        sizes = (
            package.size_before,
            package.size_before - package.saved_bytes,
            package.saved_bytes,
        )
        before, after, saved = map(format_size, sizes)
        rows.append(
            (package.package, package.version, before, after, saved, " ".join(package.gpus))
        )
    lines = ["No installed package has GPU code."]
    if result.packages:
        lines = table(rows, "<<>>><", indent="")
    lines += leftover_lines(result.leftovers, options.verbose)
    total = sum(package.saved_bytes for package in result.packages)
    report(result, [*lines, *_in_place_closing(result, total)], options)


def thin_tree(options: Namespace) -> None:
    with progress_bar(options) as progress:
        result = kpack.thin_tree(options.tree, progress=progress, **thin_keywords(options))
    warn(messages(result.notices), options)
    lines = [f"{result.tree} has no GPU code that kpack can take out."]
    if result.gpus:
        rewritten = counted(len(result.rewritten), "file")
        sizes = before_and_after(result.size_before, result.size_before - result.saved_bytes)
        lines = [
            f"{result.tree}: thinned for {' '.join(result.gpus)}",
            f"  {rewritten} rewritten, {len(result.removed):,} removed",
            f"  GPU files on disk: {sizes}",
        ]
    lines += leftover_lines(result.leftovers, options.verbose)
    if options.verbose:
        lines += [f"  rewritten: {name}" for name in result.rewritten]
        lines += [f"  removed: {name}" for name in result.removed]
    report(result, [*lines, *_in_place_closing(result, result.saved_bytes)], options)


def _in_place_closing(
    result: "kpack.EnvironmentResult | kpack.TreeResult", saved: int
) -> Iterator[str]:
    if result.verified:
        yield "Verified: each new file gives each kept GPU the code objects that the old one did."
        for notice in result.notices:
            if notice.serious:
                yield f"  But {notice.message}"
    if result.dry_run:
        yield f"Dry run: would save {format_size(saved)}; nothing was changed."
    else:
        yield f"Saved {format_size(saved)}."
    if result.linked_bytes:
        size = format_size(result.linked_bytes)
        yield f"Other places, such as uv's or conda's cache, keep {size} of the old files."
    if result.saving_with_compress:
        size = format_size(result.saving_with_compress)
        yield f"With --compress, for ROCm 6.2 and later, about {size} more would be saved."
    yield from last_lines([result])
