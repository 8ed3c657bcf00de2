"""Export a model to ONNX, or to Rust for Burn.

Both run the model on NumPy, so a global tensor on JAX must become a field. Beyond what the manual
lists, both refuse:

- a dynamic size as an axis, as a number of parts, as a convolution's stride, dilation or groups, or
  as a step of unknown sign, and a bare `squeeze()` beside one;
- a dynamic axis that is scaled by a factor such as 1.3, which is no multiple of 1/1024;
- `x.at[index]` with more than integers, slices of step 1 and `...`;
- a tensor that `forward` puts into a list or dict that it was given.
"""

from burngen.export.burn.export import to_burn
from burngen.export.onnx.export import to_onnx

__all__ = ["to_burn", "to_onnx"]
