import re

from tests.support import ROOT

# From the bottom up. A module may import from its own layer and from those before it.
LAYERS = """errors limits sizes results datafiles buffers streams data scratch gpus formats binary
wheels pipeline plans proof api __init__ commands cli __main__""".split()  # noqa: SIM905


def test_imports_point_down():
    for path in (ROOT / "kpack").rglob("*.py"):
        layer = path.relative_to(ROOT / "kpack").parts[0].removesuffix(".py")
        imported = set(re.findall(r"from kpack(?:\.| import )([a-z]\w+)", path.read_text()))
        assert imported <= set(LAYERS[: LAYERS.index(layer) + 1]), path
