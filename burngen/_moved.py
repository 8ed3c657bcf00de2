"""The paths under which stored pickles know two modules that have moved."""

import sys

from burngen import base, checkpoint

sys.modules["burngen.core.module"] = base
sys.modules["burngen.optim.checkpoint"] = checkpoint
