"""On each generated machine and each runtime, the split library loads what the fat one does."""

import pytest

from checks.pretend_gpu.tools import RUNTIMES
from checks.runtime import machines
from checks.runtime.machines import answer_of, code_of, launch_on, observe, on_each_runtime
from checks.runtime.support import FULL, install, loaded, wheels_for, write
from tests.loaders.machines import TARGETS, read_table
from tests.support import LIBRARY, wheel_of

TABLE = read_table()
SLOW = ("debian-13", "6.0.2", "6.3.3")  # these compile their own kernels at each start


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """The fat library, the split one with all packs, and the split one with each target's pack."""
    folder = tmp_path_factory.mktemp("machines")
    fat = machines.compile_library(folder)
    wheel = wheel_of(folder, fat.read_bytes())
    wheels = write("split", wheel, folder / "split", "--by", "target", "--compress")
    chosen = {"all": wheels} | {gpu: wheels_for("demo", wheels, [gpu]) for gpu in TARGETS}
    return {"fat": fat} | {name: install(chosen[name], folder / name) / LIBRARY for name in chosen}


@pytest.fixture(scope="module")
def own_code(libraries):
    return {gpu: loaded(libraries["fat"], gpu) for gpu in TARGETS}


def test_the_table_has_the_generated_machines():
    assert [machine._replace(answers={}) for machine in TABLE] == list(machines.machines())


@pytest.mark.parametrize("machine", TABLE, ids=str)
def test_a_machine(libraries, own_code, machine):
    def compare(runtime):
        fat, split = (observe(libraries[form], machine, runtime) for form in ("fat", "all"))
        answer = answer_of(fat)
        assert answer == machine.answers[runtime], f"the table is out of date for {runtime}"
        assert split.listed == fat.listed
        expected = list(map(code_of, fat.gpus))
        if runtime == "6.3.3":
            # In a compressed bundle, it goes on past a GPU without code: see docs/loader.md.
            expected = [own_code.get(target) for _, target, _ in answer]
        assert list(map(code_of, split.gpus)) == expected, runtime
        served = [number for number, (_, _, code) in enumerate(answer) if code]
        if served and not machine.late and not is_known_to_differ(machine):
            assert "kpack:" not in split.messages, runtime
        # With only its own pack, the last GPU that works is behind the most GPUs without one.
        if served and len(machine.gpus) > 1 and not machine.late:
            number = served[-1]
            alone = launch_on(libraries[answer[number][2]], machine, runtime, only=number)
            assert list(map(code_of, alone.gpus)) == [code_of(fat.gpus[number])], runtime

    on_each_runtime(compare, runtimes_for(machine))


def runtimes_for(machine):
    """To save time, machines with variables take turns on the runtimes that are slow to start."""
    if FULL or not machine.variables:
        return RUNTIMES
    turn = SLOW[TABLE.index(machine) % len(SLOW)]
    return [runtime for runtime in RUNTIMES if runtime == turn or runtime not in SLOW]


def is_known_to_differ(machine):
    """Whether the runtimes list different GPUs, so that no message could be right for all."""
    listed = [[gpu[:2] for gpu in answer] for answer in machine.answers.values() if answer]
    return any(gpus != listed[0] for gpus in listed)


def test_the_faulty_comgr_really_confuses_compressed_bundles(libraries, tmp_path):
    """Otherwise the runtimes that have it would show nothing."""
    thinned = write(
        "thin",
        wheel_of(tmp_path, libraries["fat"].read_bytes()),
        tmp_path / "thin",
        "--gpus",
        "gfx1100",
        "--compress",
    )
    library, machine = install(thinned, tmp_path / "site") / LIBRARY, machines.machine("gfx1100")
    assert loaded(library, "gfx1100", runtime="7.2.4") == loaded(libraries["fat"], "gfx1100")
    assert not launch_on(library, machine, "7.2.4+debian-comgr").ok
