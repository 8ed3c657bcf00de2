"""Quantized weights in an ONNX file: packed there, right in every use, and fused in products."""

import math

import numpy as np
import onnx
import pytest

import burngen as bg
from burngen import Param, Quantizer, Tensor, export, nn
from burngen.export.onnx import files
from burngen.nn import functional as F
from tests.export.onnx_support import assert_matches, operators, operators_run, session_of

FORMS = [(8, None), (8, "channel"), (8, "auto"), (8, 32), (8, 10), (4, None), (4, 48), (4, 7)]


@bg.module
class Tied(bg.Module):
    words: nn.Embedding
    inner: nn.Linear
    head: Param

    def __init__(self, vocabulary, width):
        self.words, self.inner = nn.Embedding(vocabulary, width), nn.Linear(width, width)
        self.head = self.words.weight

    def forward(self, x):
        return self.inner(self.words(x)) @ self.head.T / 16


@bg.module
class Twice(bg.Module):
    layer: nn.Linear

    def forward(self, x):
        return self.layer(self.layer(x).tanh()) + self.layer.weight[-1]


@pytest.fixture
def path(tmp_path):
    bg.seed(0)
    return tmp_path / "net.onnx"


def normal(*shape):
    return Tensor.random(shape, "normal")


def tokens(*shape):
    return Tensor.random(shape, high=51, dtype="int32")


def integer_bytes(path):
    kinds = (onnx.TensorProto.INT8, onnx.TensorProto.INT4)
    return sum(len(x.raw_data) for x in onnx.load(path).graph.initializer if x.data_type in kinds)


@pytest.mark.parametrize(("bits", "block"), FORMS)
@pytest.mark.parametrize("width", [33, 288])
def test_a_tied_table_is_stored_once_and_packed(bits, block, width, path):
    model = Tied(51, width).quantize_weights(Quantizer(bits=bits, block=block))
    export.to_onnx(model, path, tokens(2, 3))
    assert integer_bytes(path) == sum(math.ceil(n * width * bits / 8) for n in (51, width))
    assert_matches(path, model, {"x": tokens(5, 3)})


@pytest.mark.parametrize(
    ("bits", "block", "share", "opset"),
    [(8, None, 0.26, 18), (8, "channel", 0.26, 18), (8, "auto", 0.27, 21), (4, 64, 0.15, 21)],
)
def test_the_file_is_small_and_asks_for_the_lowest_set(bits, block, share, opset, path):
    model = nn.Linear(300, 500).quantize_weights(Quantizer(bits=bits, block=block))
    export.to_onnx(model, path, normal(2, 300))
    assert path.stat().st_size < share * 4 * 300 * 500
    assert [(x.domain, x.version) for x in onnx.load(path).opset_import] == [("", opset)]
    assert_matches(path, model, {"x": normal(3, 300)})


@pytest.mark.parametrize(("bits", "block"), [(8, "channel"), (8, "auto"), (4, 32), (4, 48)])
def test_onnxruntime_multiplies_by_the_integers_themselves(bits, block, path):
    pytest.importorskip("onnxruntime", minversion="1.32" if bits == 8 else None)
    model, x = Tied(51, 288).quantize_weights(Quantizer(bits=bits, block=block)), tokens(2, 3)
    export.to_onnx(model, path, x)
    assert operators(path).count("DequantizeLinear") == 2
    assert operators_run(path).count("MatMulNBits") == 2
    # By default it rounds the other operand to 8 bits.
    (found,), expected = session_of(path, exact=False).run(None, {"x": x.numpy()}), model(x).numpy()
    np.testing.assert_allclose(found, expected, atol=0.02 * abs(expected).max())


@pytest.mark.parametrize("activation", [F.relu, F.gelu, F.silu, lambda x: x.clip(0, 6)])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(2, 64), (2, 3, 64)])
def test_no_activation_keeps_a_product_from_being_fused(activation, bias, shape, path):
    @bg.module
    class Mlp(bg.Module):
        layers: list[nn.Linear]

        def forward(self, x):
            return self.layers[1](activation(self.layers[0](x * 0.5)))

    pytest.importorskip("onnxruntime", minversion="1.32")
    model = Mlp([nn.Linear(64, 64, bias=bias) for _ in range(2)]).quantize_weights()
    export.to_onnx(model, path, normal(*shape))
    assert operators_run(path).count("MatMulNBits") == 2


@pytest.mark.parametrize(("bits", "block"), [(8, "auto"), (8, None), (4, 32), (4, 7)])
@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (lambda: [nn.Conv2d(256, 4, 3), nn.ConvTranspose2d(4, 6, 3, groups=2)], (256, 4, 4)),
        (lambda: [Twice(nn.Linear(64, 64))], (64,)),
        (lambda: [nn.Gru(64, 32)], (3, 64)),
    ],
)
def test_what_no_runtime_fuses_is_converted_once_at_loading(layers, shape, bits, block, path):
    model = nn.Sequential(layers()).quantize_weights(Quantizer(bits=bits, block=block))
    export.to_onnx(model, path, normal(2, *shape))
    assert integer_bytes(path) and "DequantizeLinear" not in operators(path)
    assert_matches(path, model, {"x": normal(3, *shape)})


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 0, 1)])
def test_a_lookup_reads_a_stack_of_matrices_along_any_axis(order, path):
    @bg.module
    class Stack(bg.Module):
        weight: Param

        def forward(self, x):
            return self.weight.transpose(*order)[x % 8 - 4]

    model = Stack(Param(normal(8, 8, 8))).quantize_weights(Quantizer(bits=4, block=4))
    export.to_onnx(model, path, tokens(2))
    assert integer_bytes(path) == 8**3 // 2
    assert_matches(path, model, {"x": tokens(9)})


def test_half_precision_keeps_its_dtype(path):
    model = Tied(51, 64).map(lambda x: x.astype("float16")).quantize_weights(Quantizer(bits=4))
    export.to_onnx(model, path, tokens(2, 3))
    assert_matches(path, model, {"x": tokens(5, 3)}, tol=1e-2)


def test_4_bits_stay_packed_beside_the_model(path, monkeypatch):
    monkeypatch.setattr(files, "INLINE_BYTES", 1000)
    model = Tied(51, 65).quantize_weights(Quantizer(bits=4, block=32))
    export.to_onnx(model, path, tokens(2, 3))
    assert files.data_file(path).exists()
    assert_matches(path, model, {"x": tokens(5, 3)})


def test_a_set_too_low_for_blocks_is_refused(path):
    model = nn.Linear(64, 8).quantize_weights(Quantizer(block=32))
    with pytest.raises(ValueError, match=r"opset=20 cannot hold weight: .* need 21"):
        export.to_onnx(model, path, normal(2, 64), opset=20)
