"""The path under which stored pickles know a module that has moved."""

import sys

from burngen import base

sys.modules["burngen.core.module"] = base
