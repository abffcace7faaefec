"""Launch every kernel of some libraries in AMD's real HIP runtime, on GPUs that do not exist."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from checks.pretend_gpu import launch
from checks.pretend_gpu.tools import RUNTIMES
from checks.pretend_gpu.topology import parse_gpus


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m checks.pretend_gpu", description=__doc__)
    parser.add_argument("--gpus", required=True, help="like gfx1100,gfx90a:xnack-")
    parser.add_argument("--only", type=int, metavar="N", help="launch on this GPU alone, from 0")
    parser.add_argument("--runtime", default="7.14", help=f"{', '.join(RUNTIMES)}, or a file")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for each library")
    parser.add_argument("libraries", nargs="+", type=Path, metavar="LIBRARY")
    options = parser.parse_args()
    try:
        parse_gpus(options.gpus)
    except ValueError as error:
        parser.error(str(error))
    if options.runtime not in RUNTIMES and not Path(options.runtime).is_file():
        parser.error(f"no such file: {options.runtime}")

    settings = {"only": options.only, "runtime": options.runtime, "timeout": options.timeout}
    results = [launch(library, options.gpus, **settings) for library in options.libraries]
    print(json.dumps([asdict(result) for result in results], indent=2))
    return 0 if all(result.ok for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
