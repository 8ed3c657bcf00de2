"""Checking a written model: with ONNX's own checker, and against Python in onnxruntime."""

from __future__ import annotations

import ctypes
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from burngen.errors import ExportError
from burngen.export.graph import Graph
from burngen.export.onnx.builder import Array
from burngen.tensor.dtypes import is_float


def check(path: Path, graph: Graph) -> None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"ONNX's checker rejects the export: {error}") from error
    if importlib.util.find_spec("onnxruntime") is None:
        return
    tolerance = graph.tolerance
    try:
        runner = Runner(path)
        results = [runner(sample.inputs) for sample in graph.samples]
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise ExportError(f"onnxruntime cannot run the export: {error}") from error
    for sample, result in zip(graph.samples, results, strict=True):
        for name, expected in sample.outputs.items():
            if problem := difference(result[name], expected, tolerance):
                shapes = {name: x.shape for name, x in sample.inputs.items()}
                raise ExportError(
                    f"onnxruntime and Python disagree on {name!r} for inputs of shapes {shapes}: "
                    f"{problem}. If the example makes a nan, or a near tie that rounding can "
                    "break, export with other values."
                )


def difference(found: Array, expected: Array, tolerance: float) -> str | None:
    """How two results differ by more than rounding, if they do."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)} against {expected.dtype}{list(expected.shape)}"
    if is_float(expected.dtype):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        # Scores that a mask has set very low say nothing of the others' size.
        scale = np.abs(expected).max(initial=0.01, where=np.abs(expected) < 1e4)
        close = np.isclose(found, expected, tolerance, tolerance * scale, equal_nan=True)
    else:
        close = found == expected
    if close.all():
        return None
    at = tuple(np.argwhere(~close)[0].tolist())
    return f"{found[at]:.7g} against {expected[at]:.7g} at {list(at)}"


class Runner:
    """A model in onnxruntime, from arrays by name to arrays by name."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors arrive as exceptions.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # By default a product with quantized weights rounds its other operand to 8 bits, which
        # would hide a fault of the export behind a larger tolerance.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        self._value = onnxruntime.OrtValue
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        # As raw memory, since onnxruntime's plain `run` cannot pass bfloat16.
        arrays = {name: np.array(array, order="C") for name, array in inputs.items()}
        feed = {
            name: self._value.ortvalue_from_numpy_with_onnx_type(
                array, onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            )
            for name, array in arrays.items()
        }
        names = [output.name for output in self._session.get_outputs()]
        results = self._session.run_with_ort_values(names, feed)
        return dict(zip(names, map(_as_array, results), strict=True))


def _as_array(value: Any) -> Array:
    array = np.empty(value.shape(), onnx.helper.tensor_dtype_to_np_dtype(value.element_type()))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
