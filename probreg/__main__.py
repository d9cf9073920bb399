"""`python -m probreg` is the `probreg` command."""

import sys

from probreg.cli import main

if __name__ == "__main__":
    sys.exit(main())
