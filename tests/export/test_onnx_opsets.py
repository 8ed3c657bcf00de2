"""The operator set of an ONNX file: the default, a higher one, and what each spells out."""

import numpy as np
import onnx
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from tests.export.cases import CASES
from tests.export.onnx_support import assert_program_matches, operators, operators_run, session_of
from tests.export.programs import Program, single

FUSED_LATER = ("gelu", "rms", "attention", "mha", "coder")


@pytest.mark.parametrize(
    ("case", "operator", "since"),
    [
        ("self.layer_norm(x)", "LayerNormalization", 18),
        ("self.batch_norm(image)", "BatchNormalization", 18),
        ("self.linear(x[:, 0])", "Gemm", 18),
        ("self.gru(x)", "GRU", 18),
        ("F.gelu(x)", "Gelu", 20),
        ("self.rms_norm(x)", "RMSNormalization", 23),
        ("self.mha(x, causal=True)", "Attention", 23),
        ("self.mha(x, mask_pad=m[..., 0])", "Attention", 23),
    ],
)
@pytest.mark.parametrize("opset", [None, 20, 23])
def test_a_higher_set_brings_its_fused_operators(case, operator, since, opset, tmp_path):
    assert_program_matches(single(case), tmp_path, opset=opset)
    model = onnx.load(tmp_path / "net.onnx")
    assert [(each.domain, each.version) for each in model.opset_import] == [("", opset or 18)]
    assert (operator in operators(tmp_path / "net.onnx")) == (since <= (opset or 18))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[] if any(map(case.count, FUSED_LATER)) else pytest.mark.slow)
        for case in CASES
    ],
)
def test_a_line_matches_python_in_set_23(case, tmp_path):
    assert_program_matches(single(case), tmp_path, opset=23)


@pytest.mark.parametrize(
    ("case", "fused"),
    [
        ("F.gelu(x)", "Gelu"),
        ("F.gelu(x, approximate=True)", "FastGelu"),
        ("self.rms_norm(x)", "SimplifiedLayerNormalization"),
    ],
)
def test_onnxruntime_fuses_what_the_default_spells_out(case, fused, tmp_path):
    assert_program_matches(single(f"({case}).sin()"), tmp_path)
    assert operators_run(tmp_path / "net.onnx") == [fused, "Sin"]


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize(
    "result",
    [
        "self.mha(x, x.mask_fill(padding[..., None], math.nan), mask_pad=padding)",
        "F.attention(heads, junk, junk, mask=hidden, causal=True)",
        "F.attention(heads, junk[:, :1], junk[:, :1], mask=hidden | (y[:, None, :, :1] > 9))",
        "F.attention(heads, junk, junk, bias=bg.where(hidden, -math.inf, 0.5))",
    ],
)
def test_padding_that_is_not_finite_has_no_effect(result, opset, tmp_path):
    lines = (
        "padding = m[..., 0] & (Tensor.arange(m.shape[1]) > 0)",
        "hidden = padding[:, None, None]",
        "junk = heads.mask_fill(hidden.mT, math.nan).mask_fill(hidden.mT & (heads > 0), math.inf)",
        f"return {result}.isfinite(), {result}",
    )
    assert_program_matches(Program(lines), tmp_path, opset=opset)
    inputs = {name: x.numpy() for name, x in Program(lines).inputs().items()}
    assert inputs["m"][:, 1:, 0].any()
    assert session_of(tmp_path / "net.onnx").run(None, inputs)[0].all()


def test_a_fusion_leaves_what_other_nodes_read(tmp_path):
    assert_program_matches(single("F.gelu(x) + F.gelu(x, True) + (x * 0.5).sin()"), tmp_path)


@pytest.mark.parametrize("opset", [17, 1000, "18", 18.0, True])
def test_a_set_that_no_file_can_have_is_refused(opset, tmp_path):
    with pytest.raises(ValueError, match=r"opset must be an integer from 18 to \d+.*Leave"):
        export.to_onnx(nn.Linear(2, 2), tmp_path / "net.onnx", Tensor.ones((1, 2)), opset=opset)
    assert not list(tmp_path.iterdir())


def test_onnxruntime_s_own_quantizer_takes_a_transformer(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    bg.seed(0)
    model, x = nn.TransformerEncoder(16, 32, 2, 1).valid(), Tensor.random((3, 5, 16), "normal")
    path = export.to_onnx(model, tmp_path / "net.onnx", x[:2])
    quantization.quantize_dynamic(path, small := tmp_path / "small.onnx")
    assert operators(small).count("MatMulInteger") == 6
    # Without VNNI, the default x86 kernel saturates on the quantizer's signed weights.
    session = session_of(small, settings={"session.x64quantprecision": "1"})
    (found,) = session.run(None, {"x": x.numpy()})
    np.testing.assert_allclose(found, model(x), atol=0.05)
