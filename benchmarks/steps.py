"""Where one `split` spends its time: `python -m benchmarks.steps WHEEL DIR` prints it.

For each step, the seconds that pass and the CPU seconds that it uses.
"""

import json
import sys
import time
from itertools import pairwise

import kpack
from benchmarks.measure import JOBS
from kpack.cli.main import tune_process

# The interpreter has run on one core so far, so its CPU time tells when it began.
marks = {"starting": (time.perf_counter() - time.process_time(), 0.0)}


def mark(step: str, *_: int) -> None:
    marks.setdefault(step.partition(" ")[0], (time.perf_counter(), time.process_time()))


if __name__ == "__main__":
    tune_process()
    kpack.split(sys.argv[1], sys.argv[2], jobs=JOBS, progress=mark)
    mark("end")
    spans = {step: (b[0] - a[0], b[1] - a[1]) for (step, a), (_, b) in pairwise(marks.items())}
    print(json.dumps(spans))
