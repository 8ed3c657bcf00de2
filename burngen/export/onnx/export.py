"""`to_onnx`: capture, lower, check, and put in place."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burngen.errors import ExportError
from burngen.export.output import check_free, staging

if TYPE_CHECKING:
    from burngen.base import Module
    from burngen.export.dynamic import Dynamic


def to_onnx(
    model: Module,
    path: str | os.PathLike[str],
    inputs: Any,
    *,
    dynamic: Dynamic | None = None,
    method: str = "forward",
    opset: int | None = None,
) -> Path:
    """Write what `model.valid()` computes as an ONNX file, and return its path.

    If onnxruntime is installed, the file is first compared with Python, at the example's sizes
    and at others. Weights of more than 2 GB go into a second file, named as `path` plus `.data`.

    - The comparison allows 0.1% of an output's largest magnitude in float32, 2% in float16 and 10%
      in bfloat16, which is computed in float32. Integers and bools must be equal. ONNX does not
      define what `max`, `sort` or `argmax` make of a nan.
    - Norms, recurrent layers, `Gemm`, `TopK`, most resizing of images and the activations are fused
      operators. At opset 23, attention is still spelled out with `quiet_softmax`, a `scale` of 0 or
      less, a mask with a `min_float` above -1e30, a mask or a bias in float16, or a mask for each
      query over keys that may hold a nan.
    - onnxruntime lacks arithmetic in uint64, and in float64 convolution, average pooling, Gelu,
      `erf`, the inverse trigonometric and hyperbolic functions and recurrent layers. So these are
      refused.
    - A quantized product stays packed if its blocks are a multiple of 16, it stands for float32,
      and no other product reads it in that layout. A table of 4 bits takes a byte a value in
      memory. If you use onnxruntime's `quantize_dynamic` instead, pass
      `weight_type=QuantType.QUInt8`: its default loses accuracy on x86 processors without VNNI.

    Args:
        path: A new file, or one that an export wrote and that nothing has changed since.
        inputs: Example tensors by the names of the method's parameters, or one for the first.
            Any other value, such as `causal=True`, is a setting that the export keeps.
        dynamic: The axes whose size may vary, as `{"tokens": {0: "batch", 1: "length"}}`. Axes
            with one label have one size. Left out, axis 0 of every input is the `"batch"`.
        method: The method to export.
        opset: The version of ONNX's operator set. By default it is the lowest that holds the
            model: 18, or 21 for weights in blocks. 20 brings Gelu, and 23 Attention and
            RMSNormalization.

    Raises:
        ExportError: The file would not compute what Python does. Nothing was written.
    """
    try:
        from burngen.export.onnx import check, files, opsets
        from burngen.export.onnx.model import build
    except ImportError as error:
        if (error.name or "").startswith("burngen"):
            raise
        raise ExportError(
            f"Export to ONNX needs the onnx package: pip install 'burngen[onnx]' ({error})."
        ) from error
    from burngen.export.capture import capture

    path, opset = Path(path).expanduser(), opsets.checked(opset)
    check_free(path, files.is_ours)
    graph = capture(model, inputs, dynamic=dynamic, method=method)
    with staging(path.parent, files.is_ours, [files.data_file(path)]) as folder:
        files.write(*build(graph, opsets.chosen(graph, opset)), folder / path.name)
        check.check(folder / path.name, graph)
    return path
