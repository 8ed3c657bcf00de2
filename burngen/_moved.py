"""The paths under which stored pickles know modules that have moved."""

import sys

from burngen import base
from burngen.optim import checkpoint

sys.modules["burngen.core.module"] = base
sys.modules["burngen.checkpoint.files"] = checkpoint
