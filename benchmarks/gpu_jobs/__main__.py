"""Times whole jobs on a GPU beside torch. Every result is checked, and a failure stops no other."""

import sys

from ..gpu import gpu_parser, parse
from . import JOBS
from .run import run


def main() -> None:
    options = gpu_parser(__doc__)
    options.add_argument("--job-seconds", type=float, help="after this, a job counts as hung")
    options.set_defaults(rounds=25)
    if failures := run(JOBS, *parse(options)):
        names = dict.fromkeys(failure["job"] for failure in failures)
        sys.exit(f"failed: {'; '.join(names)}")
    print(f"\nAll {len(JOBS)} jobs gave the right results.")


if __name__ == "__main__":
    main()
