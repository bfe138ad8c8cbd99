"""`python -m compressed_array` is the `compressed-array` command."""

import sys

from .tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
