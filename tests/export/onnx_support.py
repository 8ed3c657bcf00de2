"""Comparing an exported file with Python, through onnxruntime's own interface."""

import onnx
import pytest

import burngen as bg
from burngen import export
from burngen.export.examples import outputs_in
from tests.export.programs import SIZES
from tests.support import assert_close


def session_of(path, *, exact=True, optimized=None, settings=None):
    """Unless `exact` is False, a product with quantized weights keeps its input in floats."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # A pool's threads would spin beside the other tests.
    options.log_severity_level = 4  # Errors arrive as exceptions.
    options.optimized_model_filepath = str(optimized or "")
    if exact:
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    for key, value in (settings or {}).items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def assert_matches(path, function, *examples, tol=1e-4):
    session = session_of(path)
    for inputs in examples:
        feed = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
        expected = outputs_in(function(**inputs), inputs)
        assert [each.name for each in session.get_outputs()] == list(expected)
        for found, wanted in zip(session.run(None, feed), expected.values(), strict=True):
            assert_close(
                found, wanted, dtype=wanted.dtype, tol=tol if found.dtype.kind == "f" else 0
            )


def assert_program_matches(program, folder, tol=1e-4, opset=None):
    with bg.use_backend("numpy"):
        model = program.model(folder)
        path = export.to_onnx(
            model, folder / "net.onnx", program.inputs(), dynamic=program.dynamic, opset=opset
        )
        assert_matches(path, model.valid(), *(program.inputs(*each) for each in SIZES), tol=tol)


def operators_run(path):
    """The operators that are left once onnxruntime has optimized the file."""
    session_of(path, exact=False, optimized=(optimized := path.with_suffix(".optimized.onnx")))
    return operators(optimized)


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]
