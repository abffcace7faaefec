"""Each form of thinning in place clears up after the other."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import kpack
from kpack.output.staging import staging_folder
from tests.commands.thin.support import assert_records_are_true, in_a_child, installed, state
from tests.support import wheel_of

SITE = "lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("killed", "next_run"), [("thin_tree", "thin_env"), ("thin_env", "thin_tree")]
)
def test_nothing_stays_of_a_killed_run_in_the_other_form(tmp_path, killed, next_run):
    fat = wheel_of(tmp_path)
    installed(tmp_path / "unbroken" / SITE, fat)
    kpack.thin_env(tmp_path / "unbroken", gpus="gfx1100")
    for fatal in itertools.count():
        root, steps = tmp_path / str(fatal), itertools.count()
        installed(root / SITE, fat)

        def hook(event, _, steps=steps, fatal=fatal):
            if event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir") and next(steps) == fatal:
                os._exit(9)

        if not in_a_child(lambda root=root: getattr(kpack, killed)(root, gpus="gfx1100"), hook):
            break
        getattr(kpack, next_run)(root, gpus="gfx1100")
        assert state(root) == state(tmp_path / "unbroken")
        assert_records_are_true(root / SITE)
    assert fatal > 8


def test_the_stage_of_a_live_run_is_left_to_it(tmp_path):
    installed(tmp_path / "env" / SITE, wheel_of(tmp_path))
    with ThreadPoolExecutor() as pool, staging_folder(tmp_path / "env/out") as stage:
        thinning = pool.submit(kpack.thin_tree, tmp_path / "env", gpus="gfx1100")
        assert not wait([thinning], timeout=0.5).done and stage.exists()
    assert thinning.result().rewritten
