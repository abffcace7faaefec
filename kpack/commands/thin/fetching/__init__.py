"""Thin wheels that are on a server. Only this package needs uv, and the libraries for HTTP."""

from collections.abc import Sequence
from contextlib import closing

from kpack.commands.thin.fetching.download import Downloads
from kpack.commands.thin.fetching.fetcher import Fetcher
from kpack.commands.thin.fetching.parts import parts_in
from kpack.commands.thin.fetching.separate import thin_separately
from kpack.commands.thin.fetching.together import thin_together
from kpack.commands.thin.results import FetchResult
from kpack.commands.thin.run import FetchOptions, ThinRun
from kpack.commands.thin.sources import Source
from kpack.commands.thin.writing import Drafts
from kpack.io.http import Client


def fetch(
    sources: Sequence[Source], local: Drafts, run: ThinRun, options: FetchOptions
) -> FetchResult:
    """Thin `sources`, of which those in `local` are drafted already, and write the outputs."""
    folder = None if run.options.dry_run else run.delivery.out
    with closing(Client(options.timeout)) as client, parts_in(folder, run.lasting) as parts:
        fetcher = Fetcher(run, options, Downloads(client, parts, run))
        if options.writes_lock:
            return thin_together([s for s in sources if s not in local], local, fetcher)
        return thin_separately(sources, local, fetcher)
