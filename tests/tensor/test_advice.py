"""Errors and warnings that say what to write instead. Each test also follows the advice."""

import re

import numpy as np
import pytest

import burngen as bg
from burngen import Param, Tensor, nn
from burngen.errors import DTypeError
from burngen.nn import functional as F
from burngen.tensor.advice import MODULE_HABITS, NN_HABITS, TENSOR_HABITS
from tests.support import assert_close


@pytest.mark.parametrize(
    ("name", "ours"), [("permute", "transpose"), ("view", "reshape"), ("masked_fill", "mask_fill")]
)
@pytest.mark.parametrize("make", [Tensor, Param])
def test_pytorchs_methods_get_our_spelling(make, name, ours):
    x = make([1.0])
    with pytest.raises(AttributeError, match=rf"no attribute '{name}'. Use t\.{ours}\("):
        getattr(x, name)
    assert name not in dir(x) and ours in dir(x)


def test_the_advice_names_only_methods_that_exist():
    for value, habits in ((Tensor([1.0]), TENSOR_HABITS), (nn.Linear(1, 1), MODULE_HABITS)):
        for name, advice in habits.items():
            assert not hasattr(value, name)
            for owner, member in re.findall(r"\b(t|Tensor|model|F)\.(\w+)", advice):
                assert hasattr(F if owner == "F" else value, member), advice


def test_pytorchs_classes_get_our_spelling():
    for name, advice in NN_HABITS.items():
        with pytest.raises(AttributeError, match=re.escape(f"'{name}'. Use {advice}.")):
            getattr(nn, name)
        for owner, member in re.findall(r"\b(bg|nn|F)\.(?!functional)(\w+)", advice):
            assert hasattr({"bg": bg, "nn": nn, "F": F}[owner], member), advice
    with pytest.raises(AttributeError, match=r"'burngen.nn' has no attribute 'ReLU'$") as caught:
        _ = nn.ReLU
    assert (caught.value.obj, caught.value.name) == (nn, "ReLU")  # Python suggests from these.
    with pytest.raises(AttributeError, match=r"Adam has no attribute 'zero_grad'. Use nothing"):
        bg.optim.Adam(0.1).zero_grad()


def test_eval_is_advised_unless_the_class_has_its_own():
    @bg.module
    class Plain:
        weight: Param

    class Scored:
        def eval(self):
            return "scored"

    @bg.module
    class Both(Plain, Scored):
        parameters: int
        children: tuple[str, ...] = ()

    for model in (nn.Linear(1, 1), Plain(Param([1.0]))):
        with pytest.raises(AttributeError, match=r"'eval'. Use model = model.valid\(\)"):
            model.eval()
    both = Both(Param([1.0]), 3).valid()
    assert (both.eval(), both.parameters, both.children) == ("scored", 3, ())
    assert {"eval", "parameters"} <= set(dir(both))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: x.sum(dim=1, keepdim=True), "axis= for dim=, keepdims= for keepdim="),
        (lambda x: F.softmax(x, dim=-1), "axis= for dim="),
        (lambda x: bg.concat([x, x], dim=0), "axis= for dim="),
        (lambda x: x.gather(dim=0, index=x), "axis= for dim=, indices= for index="),
        (lambda x: x.flatten(start_dim=1), "start_axis= for start_dim="),
        (lambda x: x.var(unbiased=True), "ddof= for unbiased="),
        (lambda x: Tensor([1.0], requires_grad=True), r"Tensor: .*\.require_grad\(\)"),
        (lambda x: x.sum(nonsense=1), "unexpected keyword argument 'nonsense'"),
    ],
)
def test_pytorchs_keywords_get_our_spelling(call, words):
    with pytest.raises(TypeError, match=words):
        call(Tensor.ones((2, 2)))


@pytest.mark.parametrize("name", ["zeros", "ones", "empty", "random"])
def test_separate_sizes_are_told_to_be_a_tuple(name):
    for sizes in [(3, 4), (3, 4, 5), (3, 4, 5, 6)]:
        with pytest.raises(DTypeError, match=rf"one tuple, as in Tensor\.{name}\(\(3, 4\)\)"):
            getattr(Tensor, name)(*sizes)


def test_an_additive_mask_is_not_told_to_invert_itself():
    q, v = Tensor.ones((1, 1, 2, 1)), Tensor([[[[1.0], [7.0]]]])
    additive = Tensor([0, -np.inf])
    for call in (lambda: F.attention(q, q, v, mask=additive), lambda: v.mask_fill(additive, 0)):
        with pytest.raises(DTypeError, match=r"additive mask.* pass `mask < 0`"):
            call()
    assert F.attention(q, q, v, mask=additive < 0).flatten().tolist() == [1, 1]
    with pytest.raises(DTypeError, match="ones on the real tokens, pass `mask == 0`"):
        F.attention(q, q, v, mask=Tensor([1, 0]))


def test_a_masked_array_is_refused_if_it_hides_anything(backend):
    hidden = np.ma.array([1.0, 99.0], mask=[0, 1])
    for call in (Tensor, lambda x: Tensor([x, x]), lambda x: Tensor(1.0) + x):
        with pytest.raises(DTypeError, match=r"masked array.*filled"):
            call(hidden)
    assert Tensor(hidden.filled(0)).tolist() == Tensor(np.ma.array([1.0, 0.0])).tolist() == [1, 0]


def test_a_jax_function_does_not_cut_the_tape_in_silence(jax):
    jnp = jax.numpy
    x = Tensor([1.0, 2.0]).require_grad() * 2
    for convert in (jnp.asarray, jnp.from_dlpack, jnp.zeros(2).at[:].set, lambda x: jnp.array([x])):
        if jax.__version_info__[:2] == (0, 8) and convert is not jnp.from_dlpack:
            with pytest.raises(TypeError, match="Tensor"):  # This JAX refuses any tensor here.
                convert(x)
            continue
        with pytest.raises(bg.BurngenError, match=r"would drop its gradient.*detach"):
            convert(x)
        assert_close(convert(x.detach()).ravel(), [2, 4])
        with bg.no_grad():
            convert(x)
    assert (jnp.ones(2) * x).is_require_grad
    assert np.asarray(x).tolist() == [2, 4]


def test_quantizing_warns_of_the_tensors_that_it_wipes_out(backend):
    model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(3)))
    weights = np.random.default_rng(0).normal(size=(3, 32, 32)).astype(np.float32)
    weights[1, 0, 0], weights[2, 2:] = 2000, 0  # An outlier; and a pruned matrix, which is fine.
    model.load_state_dict(dict(zip(model.state_dict(), weights, strict=True)))
    with pytest.warns(bg.BurngenWarning, match="only=") as caught:
        small = model.quantize_weights(bg.Quantizer(block=None))
    assert re.findall(r"(\S+): (\d+)%", str(caught[0].message)) == [("layers.1.weight", "100")]
    assert caught[0].filename == __file__
    small = small.quantize_weights()  # What is int8 already loses nothing more.

    kept = {model[1].weight.id}
    small = model.quantize_weights(bg.Quantizer(lambda id, w: w.ndim >= 2 and id not in kept))
    assert_close(small[1].weight, weights[1])
