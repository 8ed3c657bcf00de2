"""The sequence layers load PyTorch's weights, compute what it does, and save what it loads."""

import numpy as np
import pytest

from burngen import Tensor, errors, nn, record
from burngen.nn import functional as F
from tests.nn.sequence_support import normal
from tests.support import assert_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

X, MEMORY = normal(2, 3, 4), normal(2, 5, 4)


def twins(ours, theirs, folder):
    """Both layers with the same random weights, having checked the way back too."""
    torch.manual_seed(0)
    for param in theirs.parameters():
        torch.nn.init.normal_(param, std=0.5)
    torch.save(theirs.state_dict(), folder / "theirs.pt")
    ours = ours.load_file(folder / "theirs.pt")
    saved = record.load_tensors(ours.save_file(folder / "ours.safetensors", layout="pytorch"))
    assert saved.keys() == theirs.state_dict().keys()
    for name, tensor in theirs.state_dict().items():
        assert_close(saved[name], tensor, tol=0)
    return ours.valid(), theirs.eval().requires_grad_(False)


@pytest.mark.parametrize("bias", [True, False])
def test_attention(backend, tmp_path, bias):
    theirs = torch.nn.MultiheadAttention(4, 2, bias=bias, batch_first=True)
    ours, theirs = twins(nn.MultiHeadAttention(4, 2, bias=bias), theirs, tmp_path)
    pad = np.arange(5) >= np.array([[5], [2]])
    expected, _ = theirs(*map(torch.tensor, (X, MEMORY, -MEMORY, pad)))
    assert_close(ours(*map(Tensor, (X, MEMORY, -MEMORY)), mask_pad=Tensor(pad)), expected)


@pytest.mark.parametrize("norm_first", [False, True])
def test_encoder(backend, tmp_path, norm_first):
    layer = torch.nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, norm_first=norm_first)
    ours, theirs = twins(
        nn.TransformerEncoder(4, 6, 2, 2, norm_first=norm_first, activation=nn.Relu()),
        torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
        tmp_path,
    )
    future = torch.ones(3, 3, dtype=torch.bool).triu(1)
    assert_close(ours(Tensor(X), causal=True), theirs(torch.tensor(X), future))


def assert_same_gradients(ours, theirs, *arrays):
    """The two functions agree in their result, and in the gradient of each input."""
    inputs = [Tensor(array).require_grad() for array in arrays]
    twins = [torch.tensor(array, requires_grad=True) for array in arrays]
    out, expected = ours(*inputs), theirs(*twins)
    assert_close(out, expected.detach())
    grads = (out * normal(*out.shape)).sum().backward()
    expected.backward(torch.tensor(normal(*out.shape)))
    for x, twin in zip(inputs, twins, strict=True):
        assert_close(x.grad(grads), twin.grad, tol=1e-4)


@pytest.mark.parametrize("length", [5, 800])
def test_shared_heads_with_a_bias_and_a_scale(backend, length):
    def theirs(*inputs):
        return torch.nn.functional.scaled_dot_product_attention(*inputs, scale=0.3, enable_gqa=True)

    def ours(query, key, value, bias):
        return F.attention(query, key, value, bias=bias, scale=0.3)

    shapes = (2, 4, length, 3), (2, 2, length, 3), (2, 2, length, 5), (4, length, length)
    assert_same_gradients(ours, theirs, *(normal(*shape) for shape in shapes))


def test_keys_and_values_of_other_widths(backend, tmp_path):
    theirs = torch.nn.MultiheadAttention(4, 2, kdim=3, vdim=6, batch_first=True)
    ours, theirs = twins(nn.MultiHeadAttention(4, 2, kdim=3, vdim=6), theirs, tmp_path)
    assert_same_gradients(ours, lambda *x: theirs(*x)[0], X, normal(2, 5, 3), normal(2, 5, 6))


@pytest.mark.parametrize("norm_first", [False, True])
def test_decoder(backend, tmp_path, norm_first):
    layer = torch.nn.TransformerDecoderLayer(4, 2, 6, batch_first=True, norm_first=norm_first)
    ours, theirs = twins(
        nn.TransformerDecoder(4, 6, 2, 2, norm_first=norm_first, activation=nn.Relu()),
        torch.nn.TransformerDecoder(layer, 2),
        tmp_path,
    )
    future, pad = torch.ones(3, 3, dtype=torch.bool).triu(1), np.arange(5) >= np.array([[5], [2]])
    assert_same_gradients(
        lambda *x: ours(*x, causal=True, memory_mask_pad=Tensor(pad)),
        lambda *x: theirs(*x, future, memory_key_padding_mask=torch.tensor(pad)),
        X,
        MEMORY,
    )


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.Lstm, nn.BiLstm])
def test_lstm(backend, tmp_path, kind, bias):
    theirs = torch.nn.LSTM(4, 5, bias=bias, batch_first=True, bidirectional=kind is nn.BiLstm)
    ours, theirs = twins(kind(4, 5, bias), theirs, tmp_path)
    (out, state), (expected, (hidden, cell)) = ours(Tensor(X)), theirs(torch.tensor(X))
    assert_close(out, expected)
    assert_close(state.hidden, hidden.squeeze(0))
    assert_close(state.cell, cell.squeeze(0))


def test_gru(backend, tmp_path):
    ours, theirs = twins(nn.Gru(4, 5), torch.nn.GRU(4, 5, batch_first=True), tmp_path)
    assert_close(ours(Tensor(X)), theirs(torch.tensor(X))[0])
    with pytest.raises(errors.LoadingError, match="weight_ih_l0: unexpected"):
        _ = nn.Gru(4, 5, reset_after=False).load_file(tmp_path / "theirs.pt")
