"""Each operation in Burn's terms.

`RULES` has every core operation that Burn can do. It also has public operations for which
Burn has a name of its own. Such a rule gives None to have the operation's body lowered instead.
"""

from burngen.export.burn.operations import axes, elements, functions, resizing, shapes
from burngen.export.burn.operations.common import RULES

__all__ = ["RULES", "axes", "elements", "functions", "resizing", "shapes"]
