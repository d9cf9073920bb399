"""The process of the `probreg` command, which `python -m probreg` also starts."""

import gc
import sys

from probreg.cli import main

# Imports make some 400,000 lasting objects, which the collector would search again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def run() -> int:
    """`main`, with settings that are only for a process which ends when it does."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return main()
    finally:
        # The system takes the memory back faster than a last collection would.
        gc.freeze()


if __name__ == "__main__":
    sys.exit(run())
