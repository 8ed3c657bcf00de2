"""TiedLinear, whose weight lies as an Embedding's does."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.errors import ShapeError
from tests.export.onnx_support import assert_matches
from tests.support import assert_close


def tied():
    model = nn.Sequential(nn.Embedding(5, 3), nn.TiedLinear(3, 5))
    model[1].weight = model[0].weight
    return model


def test_a_tied_weight_gets_both_gradients(backend):
    model, tokens = tied(), Tensor([1, 4])
    table, bias = model[0].weight.numpy(), model[1].bias.numpy()
    assert model.num_params() == 20
    assert_close(bg.jit(lambda model, x: model(x))(model, tokens), table[[1, 4]] @ table.T + bias)
    expected = np.tile(table[[1, 4]].sum(0), (5, 1))
    expected[[1, 4]] += table.sum(0)
    assert_close(model[0].weight.grad(model(tokens).sum().backward()), expected)


def test_it_lies_alike_in_both_layouts():
    layer = nn.TiedLinear(3, 5, bias=False)
    assert_close(layer.state_dict(layout="pytorch")["weight"], layer.weight)
    assert layer.weight.shape == (5, 3) and abs(layer.weight).max().item() <= 3**-0.5
    with pytest.raises(ShapeError, match=r"TiedLinear: expected an input of shape \[\.\.\., 3\]"):
        layer(Tensor.ones(5))


@pytest.mark.parametrize("is_quantized", [False, True])
def test_it_exports_tied(is_quantized, tmp_path):
    model = tied().quantize_weights(bg.Quantizer()) if is_quantized else tied()
    inputs = {"x": Tensor([[1, 4]])}
    assert_matches(export.to_onnx(model, tmp_path / "net.onnx", inputs), model, inputs)
