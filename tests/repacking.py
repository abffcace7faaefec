"""`split`, `thin` and `merge`, each called with a fat wheel and an output folder."""

import kpack
from tests.support import (
    paths,
)

INFO = "demo-1.0.dist-info"


def thin(wheel, out):
    return kpack.thin(wheel, out, gpus="gfx1100")


def merge(wheel, out):
    return kpack.merge(paths(kpack.split(wheel, out.with_name("split"))), out)
