"""Bad input gives the same error, in the same words, on both backends."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, concat, stack, use_backend, where
from burngen.errors import (
    ArgumentError,
    BurngenError,
    DTypeError,
    IndexingError,
    ShapeError,
    TraceError,
)
from burngen.tensor import linear

MISTAKES = [
    (lambda x: x + x.T, ShapeError, "add: shapes (2, 3) and (3, 2) do not broadcast"),
    (lambda x: x < x.T, ShapeError, "less: shapes"),
    (lambda x: x @ x, ShapeError, "inner sizes 3 and 2"),
    (lambda x: x @ 2, ShapeError, "each needs an axis"),
    (lambda x: linear(x, x), ShapeError, "expected an input [..., 2]"),
    (lambda x: linear(x, x.T, x[0, :1]), ShapeError, "expected a bias of shape (2,)"),
    (lambda x: x.reshape(4, -1), ShapeError, "6 elements"),
    (lambda x: x.sum(2), ShapeError, "axis 2 is out of range"),
    (lambda x: x[:0].max(), ShapeError, "at least one element"),
    (lambda x: x[None].transpose(0, 1), ShapeError, "swapaxes"),
    (lambda x: x.split(2, 1), ShapeError, "2 equal parts"),
    (lambda x: concat([x, x.T]), ShapeError, "tensor 1 has (3, 2)"),
    (lambda x: stack([x, x.T]), ShapeError, "tensor 1 has (3, 2)"),
    (lambda x: concat([]), ArgumentError, "one or more"),
    (lambda x: bool(x), ShapeError, "one element"),
    (lambda x: Tensor([[1], [1, 2]]), ShapeError, "differ in length"),
    (lambda x: x[2], IndexingError, "2 is out of range for axis 0"),
    (lambda x: x[..., Tensor([0, -4])], IndexingError, "-4 is out of range for axis 1"),
    (lambda x: x[0, 0, 0], IndexingError, "3 indices"),
    (lambda x: x[x], IndexingError, "got floats"),
    (lambda x: x[[True] * 3], IndexingError, "mask of shape (2,)"),
    (lambda x: x[[0, 1], [0, 1, 2]], IndexingError, "do not broadcast"),
    (lambda x: x.gather(1, [[3], [0]]), IndexingError, "3 is out of range"),
    (lambda x: x.narrow(1, Tensor(2), 2), IndexingError, "2 elements from position 2"),
    (lambda x: x.slice_assign(Tensor(1), x), IndexingError, "2 elements from position 1"),
    (lambda x: x.slice_assign(slice(0, 3), 0), IndexingError, "3 elements from position 0"),
    (lambda x: x.slice_assign(slice(0, 1), x), ShapeError, "shape (1, 3)"),
    (lambda x: x.__setitem__(0, 1), DTypeError, "slice_assign"),
    (lambda x: where(x, x, x), DTypeError, "bool condition"),
    (lambda x: x & x, DTypeError, "got floats"),
    (lambda x: (x > 0) - (x > 0), DTypeError, "got bool"),
    (lambda x: x + "one", DTypeError, "Expected numbers"),
    (lambda x: x + None, DTypeError, "got None"),
    (lambda x: where(x > 0, x, None), DTypeError, "where: expected a tensor"),
    (lambda x: Tensor(1j), DTypeError, "complex128"),
    (lambda x: Tensor([2**31]), DTypeError, "2147483648 does not fit int32"),
    (lambda x: Tensor(1, "uint8") + 256, DTypeError, "256 does not fit uint8"),
    (lambda x: (x * 200).astype("int8"), DTypeError, "200.0 does not fit int8"),
    (lambda x: (x * np.nan).astype(int), DTypeError, "nan does not fit"),
    (lambda x: Tensor(1) // 0, ArgumentError, "division by zero"),
    (lambda x: Tensor(2) ** -1, ArgumentError, "negative powers"),
    (lambda x: Tensor.random(2, std=2), ArgumentError, "not std"),
]


def message_of(mistake, kind):
    with pytest.raises(kind) as caught:
        mistake(Tensor.ones((2, 3)))
    return str(caught.value)


@pytest.mark.parametrize(("mistake", "kind", "text"), MISTAKES, ids=[case[2] for case in MISTAKES])
def test_same_words_on_both_backends(backend, mistake, kind, text):
    message = message_of(mistake, kind)
    assert text in message
    with use_backend("numpy"):
        assert message == message_of(mistake, kind)


@pytest.mark.parametrize("read", [Tensor.item, Tensor.numpy, bool, lambda x: x[x > 0]])
def test_a_tracer_has_no_value(jax, read):
    with pytest.raises(TraceError, match="read it outside"):
        jax.eval_shape(lambda x: read(Tensor(x)), np.ones(1, "float32"))


@pytest.mark.parametrize("use", [Tensor.numpy, Tensor.exp, lambda x: x[0], lambda x: 1 + x])
def test_a_donated_tensor_says_so(jax, use):
    x = Tensor([1.0, 2.0])
    x.array.delete()
    with pytest.raises(BurngenError, match=r"donated to bg\.jit"):
        use(x)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, at: x[at],
        lambda x, at: x.narrow(0, at, 1),
        lambda x, at: x.slice_assign(slice(at, at + 1), 5),
    ],
)
def test_traced_positions_are_checked(jax, use):
    run = bg.jit(use)
    assert run(Tensor.zeros(3), Tensor(2)).tolist() == use(Tensor.zeros(3), 2).tolist()
    with pytest.raises(bg.errors.IndexingError, match=" 3 "):
        run(Tensor.zeros(3), Tensor(3))
