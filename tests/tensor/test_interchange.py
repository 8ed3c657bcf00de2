import collections
import contextlib
import copy
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Tensor
from burngen.errors import GradientError


def test_no_write_reaches_a_tensor(backend):
    data = np.ones(64, "float32")
    x = Tensor(data).require_grad()
    loss = (x * data).sum()
    data[:] = x.numpy()[:] = np.array(x)[:] = 7
    assert not np.asarray(x).flags.writeable
    assert x.tolist() == x.grad(loss.backward()).tolist() == [1] * 64


def test_host_operands_on_the_left_stay_on_the_tape(backend):
    x = Tensor([1.0, 2.0]).require_grad()
    out = np.eye(2) @ x + np.float32(2) * x - np.ones(2) / x + np.negative(x)
    assert (out.device, out.dtype) == (backend, "float32")
    assert x.grad(out.sum().backward()).tolist() == [3, 2.25]


def test_jax_operands_on_the_left_stay_on_the_tape(jax):
    x = Tensor([1.0, 2.0]).require_grad()
    assert x.grad((jax.numpy.arange(2) * x).sum().backward()).tolist() == [0, 1]


@pytest.mark.parametrize("function", [np.median, np.cbrt, np.add.reduce, lambda x: np.hstack([x])])
def test_numpy_never_drops_a_gradient(backend, function):
    x = Tensor([1.0, 2.0]).require_grad()
    with pytest.raises(GradientError, match="detach"):
        function(x)
    assert np.array_equal(function(x.detach()), function(x.numpy()))
    assert np.allclose(x, [1, 2])


def test_a_list_of_tensors_keeps_its_graph(backend):
    x = Tensor(3.0).require_grad()
    assert x.grad(Tensor([[x, 1.0], [x * x, x]]).sum().backward()).item() == 8


def test_python_protocols(backend):
    x = Tensor([1, 2])
    assert (len(x), [int(each) for each in x], "abc"[x[1]]) == (2, [1, 2], "c")
    assert (f"{x.mean():.2f}", float(x[0])) == ("1.50", 1.0)
    assert repr(x) == f"Tensor([1, 2], dtype=int32, device='{x.device}')"
    assert np.from_dlpack(x if backend == "numpy" else x.to_device("jax:cpu:0")).tolist() == [1, 2]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(backend, clone):
    x = Tensor([1.0, 2.0], "bfloat16").require_grad()
    twin = clone(x)
    assert (twin.tolist(), twin.dtype, twin.device) == ([1, 2], x.dtype, x.device)
    assert twin.node_id not in (None, x.node_id)


def test_creation(backend):
    assert Tensor.empty(2).tolist() == Tensor.ones(2).zeros_like().tolist() == [0, 0]
    assert (Tensor.full((1, 2), 7).dtype, Tensor.full(2, 7).tolist()) == ("int32", [7, 7])
    assert Tensor.arange(1, 2, 0.5).tolist() == [1, 1.5]
    assert Tensor.cat([Tensor.eye(2), Tensor.ones((1, 2))]).tolist() == [[1, 0], [0, 1], [1, 1]]


class FromPyTorch:
    """Behaves as PyTorch's bfloat16 tensor does, for machines that lack PyTorch."""

    dtype = "torch.bfloat16"

    def __array__(self, *args, **kwargs):
        raise TypeError("Got unsupported ScalarType BFloat16")

    def float(self):
        return np.float32([1.5, 2.0**127])


@pytest.mark.parametrize("real", [False, True])
def test_a_tensor_is_made_of_pytorchs_bfloat16(backend, real):
    data = FromPyTorch()
    if real:
        data = pytest.importorskip("torch").tensor(data.float()).bfloat16()
    x = Tensor(data)
    assert (x.dtype.name, x.tolist()) == ("bfloat16", [1.5, 2.0**127])


def test_what_dlpack_cannot_share_is_a_buffer_error_with_a_repair():
    x = Tensor([1.0], dtype="bfloat16", device="numpy")
    with contextlib.suppress(BufferError):
        x.numpy().__dlpack__()
        pytest.skip("this NumPy shares bfloat16")
    with pytest.raises(BufferError, match=r"DLPack cannot share this bfloat16.*astype") as caught:
        x.__dlpack__()
    assert isinstance(caught.value, BurngenError)


@pytest.mark.parametrize("function", [np.sum, np.mean, np.average, np.linalg.norm])
def test_numpy_drops_no_gradient_of_a_list_of_tensors(backend, function):
    x = Tensor(2.0).require_grad()
    losses = [x * 1.5, x * 2]
    with pytest.raises(GradientError, match=r"function of numpy.*bg\.stack"):
        function(losses)
    with bg.no_grad():
        assert function(losses) == function([3, 4])
    for loss in losses:
        loss.backward()
    assert function(losses) == function([3, 4])  # As for a log, with no gradient left to lose.


def test_a_container_of_another_type_drops_no_gradient(backend):
    x = Tensor(2.0).require_grad()
    with pytest.raises(GradientError, match=r"bg\.stack"):
        Tensor(collections.deque([x, x * 2]))
