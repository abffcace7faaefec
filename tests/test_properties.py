"""Any mix of targets, features, generics and wrapper orders keeps every GPU's code objects."""

import itertools
import random

import pytest

import kpack
from fixtures.wheels import make_wheel
from tests.bundles import FORMS, Binary, bundle, entries, files_of, library
from tests.support import assert_same_kernels, paths

BOTH = ("sramecc", "xnack")
FEATURES = {
    "gfx906": BOTH,
    "gfx90a": BOTH,
    "gfx942": BOTH,
    "gfx9-generic": ("xnack",),
    "gfx9-4-generic": BOTH,
    "gfx1100": (),
    "gfx1170": (),
    "gfx11-generic": (),
    "gfx11-7-generic": (),
}
GPUS = {
    **{k: v for k, v in FEATURES.items() if "generic" not in k},
    "gfx900": ("xnack",),
    "gfx950": BOTH,
    "gfx1151": (),
    "gfx1171": (),
}


def settings(processor, features):
    return [
        ":".join((processor, *flags))
        for flags in itertools.product(*((f + "+", f + "-") for f in features))
    ]


def devices(gpus=GPUS):
    return [device for gpu in gpus for device in settings(gpu, GPUS[gpu])]


def random_library(rng):
    bundles = []
    for _ in range(rng.randint(1, 4)):
        targets = []
        for processor in rng.sample(sorted(FEATURES), rng.randint(1, 4)):
            options = settings(
                processor, [name for name in FEATURES[processor] if rng.random() < 0.5]
            )
            targets += rng.sample(options, rng.randint(1, min(len(options), 3)))
        targets += ["amdgcnspirv"] * (rng.random() < 0.1)
        bundles.append(bundle(targets, rng.choice(FORMS), rng.random()))
    order = [*range(len(bundles)), *rng.choices(range(len(bundles)), k=6 - len(bundles))]
    rng.shuffle(order)
    return library(*bundles, order=order, windows=rng.random() < 0.3)


@pytest.mark.parametrize("seed", range(30))
def test_every_gpu_gets_the_same_code_objects(tmp_path, seed):
    rng = random.Random(seed)
    libraries = {
        f"demo/{'sub/' * n}lib{n}.so": random_library(rng) for n in range(rng.randint(2, 3))
    }
    fat = make_wheel(tmp_path, libraries)
    by, level = rng.choice(["family", "sub-family", "target"]), rng.choice([None, 0])
    split = kpack.split(fat, tmp_path / "split", by=by, compression_level=level, verify=True)
    native = [gpu for gpu in GPUS if gpu in split.wheels[0].downloads]
    assert_same_kernels(fat, split, devices(native), libraries)

    merged = kpack.merge(paths(split), tmp_path / "merged", compress=rng.random() < 0.5)
    for name, content in libraries.items():
        before, after = (Binary(c).wrappers() for c in (content, files_of(*paths(merged))[name]))
        assert [entries(w[1]) for w in after] == [entries(w[1]) for w in before]

    chosen = rng.sample(native, min(2, len(native)))
    for repack in (kpack.thin, kpack.split):
        out = tmp_path / f"chosen-{repack.__name__}"
        result = repack(fat, out, gpus=chosen, verify=True, allow="few-kernels,needs-override")
        assert_same_kernels(fat, result, devices(chosen), libraries)
