"""A value that is narrowed unasked stays finite or raises, eagerly and compiled."""

import re

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, xp
from burngen.errors import BurngenError, DTypeError
from burngen.nn import functional as F

FILLS = {
    "creation": lambda x, v: Tensor([0, v], x.dtype),
    "full": lambda x, v: Tensor.full(2, v, x.dtype),
    "full_like": xp.full_like,
    "linspace": lambda x, v: xp.linspace(0, v, 2, dtype=x.dtype),
    "arange": lambda x, v: Tensor.arange(v, 2 * v, v, x.dtype),
    "where": lambda x, v: bg.where(x > 1, v, x),
    "mask_fill": lambda x, v: -x.mask_fill(x > 1, -v),
    "clip": lambda x, v: x.clip(v),
    "maximum": lambda x, v: x.maximum(v),
    "stack": lambda x, v: bg.stack([x[0], v]),
    "pad": lambda x, v: x.pad(1, v),
    "set": lambda x, v: x.at[0].set(v),
    "slice_assign": lambda x, v: x.slice_assign(0, np.array([v])),
    "uniform": lambda x, v: Tensor.random(2, low=v * 0.999, high=v * 1.001, dtype=x.dtype),
    "normal": lambda x, v: Tensor.random(2, "normal", mean=v, dtype=x.dtype),
}


@pytest.mark.parametrize("name", FILLS)
@pytest.mark.parametrize(
    ("dtype", "fits", "beyond"),
    [("float16", 6e4, 1e5), ("bfloat16", 3e38, 1e39), ("float32", 3e38, 1e39)],
)
def test_a_finite_number_never_becomes_an_infinity(backend, name, dtype, fits, beyond):
    x = Tensor([1, 2], dtype)
    assert FILLS[name](x, fits).max().item() == pytest.approx(fits, rel=1e-2)
    with pytest.raises(DTypeError, match=r"does not fit b?float\d\d, .*wider dtype"):
        FILLS[name](x, beyond)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: Tensor(np.array([np.inf, 1e300])),
        lambda x: x * 1e300,
        lambda x: 1e300 / x,
        lambda x: x + np.array([1e300]),
        lambda x: x < np.float64(1e300),
        lambda x: F.mse_loss(x, np.array([1e300])),
    ],
)
def test_float64_data_that_float32_cannot_hold_raises(backend, function):
    with pytest.raises(DTypeError, match=r"1e\+300 does not fit float32"):
        function(Tensor([1.0]))


SETTINGS = {
    "elu": F.elu,
    "softplus": F.softplus,
    "hard_sigmoid": F.hard_sigmoid,
    "hard_sigmoid's beta": lambda x, v: F.hard_sigmoid(x, beta=v),
    "hardtanh from": lambda x, v: F.hardtanh(x, v, v),
    "hardtanh up to": lambda x, v: F.hardtanh(x, -v, -v),
    "attention": lambda x, v: F.attention(*[x.reshape(1, 1, 3, 1)] * 3, scale=v),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_that_float32_cannot_hold_raises(backend, name):
    x = Tensor([-1e-5, 0, 2])
    assert SETTINGS[name](x, 1e30).isfinite().all()
    with pytest.raises(DTypeError, match=r"1e\+40 does not fit float32"):
        SETTINGS[name](x, 1e40)


def test_a_huge_setting_passes_where_it_does_no_harm(backend):
    assert F.hardtanh(Tensor([-3.0, 2.0]), -1e300, 1e300).tolist() == [-3, 2]
    wide = Tensor([-1e-5], "float64", device="numpy")
    assert F.elu(wide, 1e40).item() == pytest.approx(1e40 * np.expm1(-1e-5))


def test_a_users_operation_is_not_narrowed_to_an_infinity():
    huge = bg.primitive(lambda x: x.astype("float64") * 1e300)
    with pytest.raises(DTypeError, match="does not fit float32"):
        huge(Tensor([1.0], device="numpy"))


def test_a_masks_huge_number_is_the_largest_of_half_precision(backend):
    x = Tensor([1, 2], "float16")
    assert x.mask_fill(x > 1, -1e9).tolist() == bg.where(x < 2, x, -1e30).tolist() == [1, -65504]
    assert bg.where(x > 1, 10**9, x).tolist() == [1, 65504]
    x, lowest = x.astype("bfloat16"), float(np.finfo("float32").min)
    assert x.mask_fill(x > 1, lowest)[1].item() == pytest.approx(lowest, rel=1e-2)
    assert x.mask_fill(x > 1, -1e9)[1].item() == pytest.approx(-1e9, rel=1e-2)


def test_infinities_and_casts_that_are_asked_for_pass(backend):
    x = Tensor([np.inf, -np.inf, 65519.0], "float16")
    assert x.tolist() == [np.inf, -np.inf, 65504]
    assert x.mask_fill(x > 0, -np.inf).tolist() == [-np.inf] * 3
    assert x[2:].clip(-1e9, 1e9).item() == 65504
    assert (Tensor(1.0) * np.inf).item() == Tensor(1e5).astype("float16").item() == np.inf
    assert (Tensor(1.0) * 2**70).item() == 2**70
    assert (Tensor(1e38, "float64", "numpy") * 1e100).item() == 1e38 * 1e100


@pytest.mark.parametrize("counts", [Tensor, np.array, list])
def test_integers_beyond_float16_keep_their_values_in_arithmetic(backend, counts):
    x, count = Tensor([50_000.0], "float16").require_grad(), counts([100_000])
    share = x / count
    assert (share.dtype, share.item()) == ("float16", pytest.approx(0.5, rel=1e-3))
    assert x.grad(share.sum().backward()).item() == pytest.approx(1e-5, rel=1e-2)
    assert (Tensor([np.inf], "float16") > count).item()


def half(*values):
    return Tensor(values, "float16")


# Each is a function, an argument that passes, and one that does not.
CHECKS = {
    "set": (lambda v: half(0).at[0].set(v), 1.0, 1e5),
    "slice_assign": (lambda v: half(0).slice_assign(0, v), 1.0, 1e5),
    "pad": (lambda v: half(0).pad(1, v), 1.0, 1e5),
    "full": (lambda v: Tensor.full(1, v, "float16"), 1.0, 1e5),
    "xp.clip": (lambda v: xp.clip(half(0), v), 1.0, 1e5),
    "concat": (lambda v: bg.concat([half(0), v[None]]), 1, 100_000),
    "where": (lambda v: bg.where(v > 0, v, half(0)), 1, 100_000),
    "promoted": (lambda v: xp.nextafter(half(0), v), 1, 100_000),
    "cast": (lambda v: v.astype("uint8"), 255.5, 256.0),
    "cast of nan": (lambda v: v.astype(int), 1.0, np.nan),
    "cast of half": (lambda v: v.astype("float16").astype(int), -6e4, -np.inf),
    "cast of an integer": (lambda v: v.astype("uint32"), 0, -1),
    "floor_divide": (lambda v: 1 // v, 1, 0),
    "remainder": (lambda v: 1 % v, 1, 0),
    "power": (lambda v: 2**v, 1, -1),
    "index": (lambda v: Tensor.ones(2)[v], -2, -3),
    "gather": (lambda v: Tensor.ones(2).gather(0, v[None]), 1, 2),
    "at": (lambda v: Tensor.ones(2).at[v].add(1), 1, 2),
    "take": (lambda v: xp.take(Tensor.ones(2), v[None]), 1, 2),
    "narrow": (lambda v: Tensor.ones(3).narrow(0, v, 2), 1, 2),
    "embedding": (lambda v: F.embedding(v, Tensor.ones((2, 1))), 1, -1),
    "one_hot": (lambda v: F.one_hot(v, 2), 1, 2),
    "label": (lambda v: F.cross_entropy(Tensor.ones(2), v), 1, 2),
    "probability": (lambda v: F.binary_cross_entropy(v, Tensor(1.0)), 0.5, 1.5),
    "categorical": (lambda v: v[None].categorical(), 0.0, -np.inf),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_on_values_has_the_same_words_when_compiled(backend, name):
    function, good, bad = CHECKS[name]
    with bg.use_backend("numpy"):
        expected = function(Tensor(good)).tolist()
        with pytest.raises(BurngenError) as caught:
            function(Tensor(bad))
    for form in (function, bg.jit(function)):
        assert form(Tensor(good)).tolist() == expected
        with pytest.raises(BurngenError, match=re.escape(str(caught.value))):
            form(Tensor(bad))
