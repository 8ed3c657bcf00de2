"""Export a model to ONNX, or to Rust for Burn."""

from burngen.export.burn.export import to_burn
from burngen.export.onnx.export import to_onnx

__all__ = ["to_burn", "to_onnx"]
