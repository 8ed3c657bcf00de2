"""`F.interpolate`: Burn's own wherever that computes the same, and else a helper of the crate."""

from __future__ import annotations

from typing import Any

import numpy as np

from burngen.backend.formulas import computed
from burngen.backend.sizes import Size
from burngen.containers import entries, leaves
from burngen.export.burn.body import Body
from burngen.export.burn.numbers import axes as axes_of
from burngen.export.burn.operations.common import MODULE, OPS, plain_floats, rule
from burngen.export.burn.syntax import Expr, atom, call, literal, some
from burngen.export.graph import Node, Value
from burngen.export.resizing import shared_method
from burngen.tensor import Tensor
from burngen.tensor.ops.interpolation import MODES, interpolate, target


@rule("interpolate")
def _interpolate(
    body: Body, node: Node, x: Any, size: Any, scale_factor: Any, mode: str, align_corners: bool
) -> Expr | None:
    is_dynamic = any(isinstance(one, Size) for one in leaves(scale_factor, entries))
    if is_dynamic or not plain_floats(node):
        return None
    (method, _), counts = MODES[mode], node.result.shape[2:]
    factors = scale_factor and target("interpolate", len(counts), None, scale_factor)[1]
    axes = zip(x.shape[2:], counts, factors or [None] * len(counts), strict=True)
    if shared_method(scale_factor, mode):  # Burn's is right at any size, so the sizes may vary.
        counts = _written(x, node.result, size, factors)
    if x.ndim < 5 and (align_corners or all(_is_alike(x, method, *axis) for axis in axes)):
        return _burns(body, x, counts, method, align_corners)
    if method == "cubic" or align_corners or x.dtype != np.float32:
        return None
    given = some(factors and literal([float(factor) for factor in factors]))
    if method == "linear":
        return call("interpolate_linear", body.tensor(x), body.shape(counts), given)
    is_exact = method == "nearest-exact"
    return call("interpolate_nearest", body.tensor(x), body.shape(counts), given, is_exact)


def _written(x: Value, result: Value, size: Any, factors: Any) -> Any:
    """The sizes of the result, as the user computed them."""
    if not factors:
        return size if isinstance(size, list | tuple) else [size] * (x.ndim - 2)
    pairs = zip(result.shape[2:], axes_of(x)[2:], factors, strict=True)
    return [computed(count, "*", old, int(factor)) for count, old, factor in pairs]


def _is_alike(x: Value, method: str, size: Any, count: Any, factor: float | None) -> bool:
    """Whether Burn, which knows only the two sizes, samples an axis where Python does."""
    if shared_method(factor, method):
        return True
    if not isinstance(size, int) or not isinstance(count, int):
        return False
    if not method.startswith("nearest"):
        return size * (factor or 1) == count
    # Burn rounds in float64, and so may pick another element.
    places = Tensor(np.arange(size).reshape(1, 1, size), x.dtype, "numpy")
    ours = interpolate(places, None if factor else count, factor, method).numpy().ravel()
    return np.array_equal(ours, np.floor(np.arange(count) * (size / count)))


def _burns(body: Body, x: Value, counts: Any, method: str, align_corners: bool) -> Expr:
    variant = "Nearest" if method.startswith("nearest") else f"Bi{method}"
    options = call(f"{OPS}::InterpolateOptions::new", atom(f"{OPS}::InterpolateMode::{variant}"))
    options = options.method("with_output_size", body.shape((1, *counts)[-2:]))
    if variant != "Nearest":
        options = options.method("with_align_corners", bool(align_corners))
    options = options.typed("Options", "options")
    if x.ndim == 4:
        return call(f"{MODULE}::interpolate", body.tensor(x), options)
    row = call(f"{MODULE}::interpolate", body.tensor(x).method("unsqueeze_dim", 2), options)
    return row.method("squeeze_dim::<3>", 2)
