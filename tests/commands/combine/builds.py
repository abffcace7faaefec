"""Wheels as a build matrix makes them, one for each GPU."""

from fixtures.project import GPUS, built
from fixtures.wheels import make_wheel
from tests.support import LIBRARY


def build(folder, gpu, library=None, files=(), **options):
    """The build for `gpu`, in a folder of its own. `library` is a fixture's name, or bytes."""
    library = library or f"lld-{gpu}.so"
    content = built(library) if isinstance(library, str) else library
    options.setdefault("version", f"1.0+{gpu}")
    members = {"demo/__init__.py": b"", LIBRARY: content, **dict(files)}
    return make_wheel(folder / gpu, members, **options)


def matrix(folder, gpus=GPUS, files=lambda gpu: (), **options):
    """`files` gives each GPU's other files. `{gpu}` in an option stands for the GPU."""
    wheels = []
    for gpu in gpus:
        own = {name: value.format(gpu=gpu) for name, value in options.items()}
        wheels.append(build(folder, gpu, files=files(gpu), **own))
    return wheels
