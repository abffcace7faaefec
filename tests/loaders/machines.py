"""The table of machines, with what AMD's and Debian's runtimes load on each from a fat library.

`python -m checks.runtime.machines` writes the table, and `make runtime` checks its answers.
"""

import json
from pathlib import Path
from typing import NamedTuple

TABLE = Path(__file__).with_suffix(".jsonl")
# What the fat library has code for.
TARGETS = ("gfx900", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1102")


class Machine(NamedTuple):
    """One row of the table.

    Attributes:
        gpus: In the driver's order.
        variables: Those that are set when the library is opened.
        late: Those that the program sets after that.
        closed: The positions of GPUs without a render node, as in a container.
        answers: For each runtime, the GPUs that it lists. Each is a position in `gpus`, the target
            that the runtime takes it for, and the target of the code that it gets, or None.
    """

    gpus: list
    variables: dict
    late: dict
    closed: list
    answers: dict

    def __str__(self):
        settings = [f"{name}={value!r}" for name, value in self.variables.items()]
        settings += [f"later {name}={value!r}" for name, value in self.late.items()]
        settings += [f"without GPU {position}" for position in self.closed]
        return " ".join([",".join(self.gpus), *settings])


def read_table():
    """In the file, the runtimes that agree share one key."""
    machines = []
    for line in TABLE.read_text().splitlines():
        *facts, shared = json.loads(line)
        answers = {name: answer for names, answer in shared.items() for name in names.split()}
        machines.append(Machine(*facts, answers))
    return machines


def write_table(machines):
    lines = []
    for *facts, answers in machines:
        shared = {}
        for answer in answers.values():
            shared[" ".join(name for name in answers if answers[name] == answer)] = answer
        lines.append(json.dumps([*facts, shared]) + "\n")
    TABLE.write_text("".join(lines))
