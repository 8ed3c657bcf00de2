"""When a target's own resizing computes what `F.interpolate` does. Any other is spelled out."""

from typing import Any

from burngen.tensor.ops.interpolation import MODES


def shared_method(scale_factor: Any, mode: str) -> str | None:
    """Nearest, linear or cubic, if the two sizes alone say where each sample lies."""
    method, _ = MODES[mode]
    given = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor]
    if method.startswith("nearest"):
        # For other ratios, the way that a runtime rounds can change which element is nearest.
        return "nearest" if set(given) <= set(range(1, 9)) else None
    return method if all(each is None or each % 1 == 0 for each in given) else None
