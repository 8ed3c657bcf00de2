"""The tape lets go of the arrays that no gradient rule reads."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.nn import functional as F
from tests.support import assert_close

X = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype("float32")


@pytest.mark.parametrize(
    ("layer", "is_kept"),
    [
        (lambda: F.relu, False),
        (lambda: lambda x: x + x, False),
        (lambda: lambda x: x * 2, False),
        (lambda: lambda x: x * x, True),
        (lambda: lambda x: x.astype("float64"), False),
        (lambda: nn.BatchNorm(3), False),
        (lambda: nn.LayerNorm(4), False),
        (lambda: nn.Dropout(0.5), False),
        (lambda: nn.Linear(4, 2), True),
        (lambda: nn.Linear(4, 2).no_grad(), False),
        (lambda: nn.Conv2d(3, 2, 3), True),
        (lambda: nn.Conv2d(3, 2, 3).no_grad(), False),
    ],
)
def test_an_input_is_freed_unless_a_needed_gradient_reads_it(layer, is_kept):
    first = Tensor(X).require_grad()
    x = first + 1
    held = weakref.ref(x._array)
    loss = layer()(x).sum()
    del x
    assert (held() is not None) == is_kept
    assert first.grad(loss.backward()).isfinite().all()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_few_rows_of_a_table_add_to_its_other_gradients(dtype):
    table = Tensor.ones((200, 2), dtype).require_grad()
    picks = [
        np.array([[3, -197], [-1, 3]], "int32"),
        np.array([199, 0], "uint8"),
        np.array([], int),
    ]
    loss = sum(table[pick].sum() for pick in picks) + table[0].sum() + table.T.sum()
    expected = np.ones((200, 2), dtype)
    expected[[0, 3, 199]] += [[2], [3], [2]]
    assert_close(table.grad(loss.backward()), expected, dtype=dtype)


def test_remat_does_not_replay_what_another_thread_recorded_without_its_inputs():
    def in_thread(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: x + 1).result().sin()

    x = Tensor(X).require_grad()
    assert_close(x.grad(bg.remat(in_thread)(x).sum().backward()), np.cos(X + 1))
