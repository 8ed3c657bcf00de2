"""Every operation and layer in onnxruntime, with each dynamic size at 0 where Python runs at 0."""

import pytest

import burngen as bg
from burngen.export.capture import capture
from burngen.export.onnx import files
from burngen.export.onnx.model import build
from tests.export.cases import CASES
from tests.export.onnx_support import session_of
from tests.export.programs import single
from tests.support import assert_close


@pytest.mark.parametrize(
    ("case", "opset"),
    [(case, 18) for case in CASES]
    + [(case, 23) for case in CASES if "attention" in case or "mha" in case],
)
def test_a_line_matches_python_when_empty(case, opset, tmp_path):
    if "@" in case:  # An older MatMul fails to broadcast a matrix over an empty batch.
        pytest.importorskip("onnxruntime", minversion="1.32")
    program = single(case)
    with bg.use_backend("numpy"):
        graph = capture(program.model(tmp_path), program.inputs(), dynamic=program.dynamic)
    files.write(*build(graph, opset), tmp_path / "net.onnx")
    session = session_of(tmp_path / "net.onnx")
    for sample in graph.empties:
        results = session.run(None, sample.inputs)
        for found, wanted in zip(results, sample.outputs.values(), strict=True):
            assert_close(found, wanted, dtype=wanted.dtype, tol=1e-4)
