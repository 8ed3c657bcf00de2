"""`python -m burngen`."""

import sys

from burngen.cli import main

if __name__ == "__main__":
    sys.exit(main())
