import itertools
import operator

import numpy as np
import pytest

from burngen import Tensor, concat
from burngen.errors import DTypeError
from tests.gradients import float64

NARROW = ["bool", "uint8", "uint16", "uint32", "int8", "int16", "int32"]
NARROW += ["float16", "bfloat16", "float32"]


def sample(dtype):
    return Tensor([1, 1], dtype, "numpy")


def jax_dtype(jax, function, *operands):
    arrays = [x.numpy() if isinstance(x, Tensor) else x for x in operands]
    return jax.eval_shape(function, *arrays).dtype


@pytest.mark.parametrize("op", [operator.mul, operator.truediv])
def test_promotion_is_that_of_jax(jax, op):
    for a, b in itertools.product(map(sample, NARROW), [*map(sample, NARROW), True, 2, 2.0]):
        assert op(a, b).dtype == jax_dtype(jax, op, a, b), (a, b)


def test_promotion_of_64_bits_is_that_of_jax(jax):
    with float64():
        for a, b in itertools.product(["int64", "uint64", "float64"], [*NARROW, "int64"]):
            expected = jax_dtype(jax, operator.add, sample(a), sample(b))
            assert (sample(a) + sample(b)).dtype == expected, (a, b)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "cumsum", "max", "var", "exp", "abs"])
def test_result_dtypes_are_those_of_jax(jax, name):
    for x in map(sample, NARROW):
        expected = jax_dtype(jax, getattr(jax.numpy, name), x)
        assert getattr(x, name)().dtype == expected, x
        assert jax_dtype(jax, lambda a: getattr(Tensor(a), name)().array, x) == expected, x


def test_host_data_defaults_to_32_bits(backend):
    assert Tensor(np.ones(2)).dtype == Tensor(1.0).dtype == Tensor(1, float).dtype == "float32"
    assert Tensor(np.arange(2)).dtype == Tensor.arange(2).dtype == "int32"
    assert (Tensor([1, 2]) * np.ones(2)).dtype == "float32"
    assert concat([Tensor([1]), Tensor([1.5])]).tolist() == [1, 1.5]


def test_a_float64_tensor_keeps_the_precision_of_its_operands(backend):
    with float64():
        assert (Tensor(1, "float64") * np.float64(0.1) * 0.1).item() == 0.1 * 0.1


def test_tensors_are_never_weak(jax):
    weak = jax.numpy.asarray(2.0)
    assert weak.weak_type
    assert not Tensor(weak).array.weak_type
    assert (Tensor(weak) * Tensor(1, "float16")).dtype == "float32"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_accumulate_in_32_bits_and_keep_their_dtype(backend, dtype):
    x = Tensor.ones((4096, 2), dtype).require_grad()
    total = (x * 2).sum(0)
    assert (total.dtype, total.tolist()) == (dtype, [8192, 8192])
    grad = x.grad(total.astype("float32").sum().backward())
    assert (grad.dtype, grad[0].tolist()) == (dtype, [2, 2])


def test_64_bits_on_jax_need_x64(jax):
    for make in (
        lambda: Tensor(1, "float64"),
        lambda: Tensor.zeros(1, "int64"),
        lambda: Tensor(1.0).astype("float64"),
        lambda: Tensor(1, "float64", "numpy").to_device("jax"),
    ):
        with pytest.raises(DTypeError, match="jax_enable_x64"):
            make()


@pytest.mark.parametrize("operation", [operator.add, operator.gt])
def test_promotion_never_makes_an_unsigned_value_negative(backend, operation):
    with pytest.raises(DTypeError, match="4000000000 does not fit int32"):
        operation(Tensor([4_000_000_000], "uint32"), Tensor([0]))
