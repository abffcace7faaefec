"""Write the drafts of a split."""

from collections.abc import Sequence

from kpack.io.session import Session
from kpack.output.delivery import Delivery
from kpack.results import Output
from kpack.splitting.drafts import DraftedRelease
from kpack.splitting.preparing import PreparedWheel

_LISTING_ORDER = ("copy", "host", "variant", "device", "switch", "auto")


def write_outputs(
    releases: Sequence[DraftedRelease], delivery: Delivery, session: Session
) -> dict[PreparedWheel, list[Output]]:
    """Write the drafts, and return each input's outputs with the hosts listed first.

    A host is renamed into place only after its device wheels.
    """
    batches = [batch for release in releases for batch in release.batches]
    for batch in batches:
        for name in batch.names:
            delivery.claim(name, batch.wheels[0].path)
    outputs: dict[PreparedWheel, list[Output]] = {}
    for batch in batches:
        source = batch.wheels[0].wheel
        written = delivery.write(batch.drafts(), source.path, source.input_files, session.workers)
        for wheel in batch.wheels:
            outputs.setdefault(wheel, []).extend(written)
    for own in outputs.values():
        own.sort(key=lambda output: _LISTING_ORDER.index(output.role))
    return outputs
