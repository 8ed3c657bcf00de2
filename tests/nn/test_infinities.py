"""Masks, pooling and losses around nan and the infinities."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ShapeError
from burngen.nn import functional as F
from tests.support import assert_close

INF, NAN = np.inf, np.nan


def value_and_gradient(function, data):
    x = Tensor(data).require_grad()
    out = function(x)
    return out, x.grad(out.sum().backward())


def gradient(function, data):
    return value_and_gradient(function, data)[1].flatten().tolist()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_masked_key_loses_to_any_score(backend, dtype):
    q, k, v = (Tensor(a, dtype).reshape(1, 1, -1, 1) for a in ([1000], [-1000, 0], [1, 7]))
    for options, expected in [({}, 1), ({"min_float": -1e5}, 1), ({"min_float": -10.0}, 7)]:
        assert F.attention(q, k, v, mask=Tensor([False, True]), **options).item() == expected
    assert F.attention(q, k, v, mask=Tensor([True, True])).item() == 4


def test_the_layer_gives_padding_no_weight(backend):
    layer = nn.MultiHeadAttention(1, 1, dropout=0, bias=False, initializer=nn.init.Ones())
    out = layer(Tensor([[[200.0]]]), Tensor([[[-200.0], [5]]]), mask_pad=Tensor([[False, True]]))
    assert out.item() == -200


def test_attention_needs_channels():
    with pytest.raises(ShapeError, match="d_k of 1 or more"):
        F.attention(*[Tensor.ones((1, 1, 2, 0))] * 3)


@pytest.mark.parametrize("size", [2, 4])  # JAX has a kernel for small windows, and one for large.
@pytest.mark.parametrize(
    ("image", "winner"),
    [([1, NAN, 3, 4], 1), ([INF, 2, NAN, NAN], 2), ([-INF] * 4, 0), ([1, 2, INF, INF], 2)],
)
def test_max_pooling_gives_the_gradient_to_one_element(backend, size, image, winner):
    def pool(x):
        return F.max_pool2d(x, size, padding=size // 2 - 1)

    out, grad = value_and_gradient(pool, np.reshape(image, (1, 1, 2, 2)))
    assert_close(out.flatten(), [image[winner]])
    assert grad.flatten().tolist() == np.eye(4)[winner].tolist()


def test_padding_never_wins_and_losers_get_no_gradient(backend):
    assert gradient(lambda x: F.max_pool2d(x, 2, 2, 1), [[[[-INF]]]]) == [1]
    assert gradient(lambda x: F.max_pool2d(x, 2, 1, 1, 2), np.full((1, 1, 2, 2), -INF)) == [1] * 4
    assert gradient(lambda x: F.max_pool2d(x, 2) * INF, [[[[1.0, 2], [3, 4]]]]) == [0, 0, 0, INF]
    assert gradient(Tensor.max, [1, NAN, 3]) == [0, 1, 0]
    assert gradient(lambda x: x.min() * INF, [1.0, 2]) == [INF, 0]


@pytest.mark.parametrize("junk", [[-INF, -INF], [NAN, 0], [INF, 0]])
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.2, "weight": [2.0, 1.0]}])
def test_an_ignored_row_may_hold_anything(backend, junk, options):
    def loss(labels):
        return lambda x: F.cross_entropy(x, labels, ignore_index=-100, **options)

    expected, slope = value_and_gradient(loss([0]), [[0.0, 1.0]])
    out, grad = value_and_gradient(loss([0, -100]), [[0, 1], junk])
    assert_close(out, expected)
    assert_close(grad, [slope[0].tolist(), [0, 0]])


def test_jax_grad_ignores_the_row_too(jax):
    def loss(x):
        return F.cross_entropy(Tensor(x), [0, -100], ignore_index=-100).array

    assert_close(jax.grad(loss)(Tensor([[0, 0], [NAN, -INF]]).array), [[-0.5, 0.5], [0, 0]])


def test_cross_entropy_of_impossible_classes(backend):
    out, grad = value_and_gradient(lambda x: F.cross_entropy(x, [0]), [[-INF, -INF]])
    assert (out.item(), grad.tolist()) == (INF, [[-1, 0]])
    options = {"weight": [1.0, 1.0, 0.0], "label_smoothing": 0.3, "reduction": "none"}
    losses = F.cross_entropy(Tensor([[0, 0, -INF]] * 2), [0, 2], **options)
    assert_close(losses, np.log(2) * np.array([0.9, 0.2]))
    assert np.isnan(gradient(lambda x: F.cross_entropy(x, [0]), [[NAN, 0]])).all()


def test_infinite_logits_in_binary_cross_entropy(backend):
    def losses(x):
        return F.binary_cross_entropy_with_logits(x, [0, 1, 1, 0], reduction="none")

    out, grad = value_and_gradient(losses, [-INF, INF, -INF, INF])
    assert (out.tolist(), grad.tolist()) == ([0, 0, INF, INF], [0, 0, -1, 1])


@pytest.mark.parametrize(
    "loss", [F.mse_loss, F.huber_loss, F.binary_cross_entropy, F.binary_cross_entropy_with_logits]
)
def test_a_missing_target_can_be_masked_out_of_the_result(backend, loss):
    def masked(x):
        return bg.where([True, False], loss(x, [1, NAN], reduction="none"), 0)

    assert gradient(masked, [0.5, 0.5]) == [*gradient(lambda x: loss(x, [1]), [0.5]), 0]
