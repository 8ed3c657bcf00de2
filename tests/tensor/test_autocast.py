"""`bg.autocast`: the dtype of each operation, and what it must leave alone."""

import contextlib
import threading

import ml_dtypes
import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim, xp
from burngen.errors import DTypeError
from burngen.nn import functional as F
from tests.support import assert_close

X = np.random.default_rng(0).uniform(0.1, 1, size=(2, 2, 4, 4)).astype("float32")

# In these, `x` is float32 and `h` is half. Each is spelled for burngen, and then for PyTorch.
HALF = {
    "x @ x": "x @ x",
    "x @ h": "x @ h",
    "F.linear(x, x[0, 0], x[0, 0, 0])": "F.linear(x, x[0, 0], x[0, 0, 0])",
    "F.conv2d(x, x)": "F.conv2d(x, x)",
    "F.conv_transpose2d(x, x)": "F.conv_transpose2d(x, x)",
    "F.attention(x, x, x)": "F.scaled_dot_product_attention(x, x, x)",
    "F.gelu(h) * h + 1": "F.gelu(h) * h + 1",
}
FULL = {
    "x + h": "x + h",
    "F.mse_loss(h, h)": "F.mse_loss(h, h)",
    "F.cross_entropy(h[0, 0], [0, 1, 2, 3])": "F.cross_entropy(h[0, 0], torch.arange(4))",
    "h.prod(0)": "h.prod(0)",
}
# PyTorch's rules for CPUs leave these in half precision.
ALSO_FULL = [
    *("h.sum()", "h.mean()", "h.var()", "h.std()", "h.cumsum(0)", "h.exp()", "h.log()", "h**2"),
    *("h.softmax()", "h.log_softmax()", "h.logsumexp()", "F.softplus(h)", "F.layer_norm(h)"),
    *("rms(h)", "norm(h)", "stored(h)", "groups(h)", "lstm(h[0])[0]"),
    *("h.norm()", "F.normalize(h)", "F.cosine_similarity(h, h)", "F.local_response_norm(h, 2)"),
]


@pytest.mark.parametrize("half", ["bfloat16", pytest.param("float16", marks=pytest.mark.slow)])
def test_the_dtype_and_value_of_each_operation(backend, half):
    layers = {"rms": nn.RmsNorm(4), "norm": nn.BatchNorm(2), "stored": nn.BatchNorm(2).valid()}
    layers |= {"groups": nn.GroupNorm(1, 2, affine=False), "lstm": nn.Lstm(4, 2)}
    lines = ", ".join(f"{line!r}: {line}" for line in (*HALF, *FULL, *ALSO_FULL))
    results = bg.jit(eval(f"lambda x, h, {', '.join(layers)}: {{{lines}}}", {"F": F}))
    rounded = Tensor(X).astype(half)
    expected = results(Tensor(X), rounded.astype("float32"), **layers)
    with bg.autocast(half):
        found = results(Tensor(X), rounded, **layers)
    for line, out in found.items():
        assert out.dtype.name == (half if line in HALF else "float32"), line
        assert_close(out, expected[line], tol=0.03)


def test_the_standards_totals_are_float32_too(backend):
    half = Tensor([60000.0, 60000.0], "float16")
    with bg.autocast("float16"):
        assert xp.sum(half).item() == np.sum(half.require_grad()).item() == 120_000
        assert xp.prod(half).item() == 3.6e9
        assert xp.sum(half / 4, dtype="float16").dtype == "float16"


def test_pytorch_chooses_the_same_dtypes():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x = torch.tensor(X)
    names = {"torch": torch, "F": torch.nn.functional, "x": x, "h": x.bfloat16()}
    with torch.autocast("cpu", torch.bfloat16):
        assert {eval(line, names).dtype for line in HALF.values()} == {torch.bfloat16}
        assert {eval(line, names).dtype for line in FULL.values()} == {torch.float32}


def test_a_product_rounds_its_inputs_and_gives_float32_gradients(backend):
    def rounded(array):
        return array.astype(ml_dtypes.bfloat16).astype("float32")

    x, weight = X[0, 0], bg.Param(X[0, 1])
    with bg.autocast("bfloat16"):
        out = x @ weight
    assert out.tolist() == rounded(rounded(x) @ rounded(X[0, 1])).tolist()
    grad = weight.grad(out.astype("float32").sum().backward())
    assert_close(grad, rounded(rounded(x).T @ np.ones((4, 4), "float32")), dtype="float32")


def test_blocks_nest_end_with_an_error_and_keep_to_their_thread():
    def dtype(x=None):
        x = Tensor(X) if x is None else x
        return (x @ x).dtype.name

    found, block = [], bg.autocast("float16")
    with pytest.raises(ZeroDivisionError), block, block:
        with bg.autocast(None):
            assert dtype() == "float32"
        assert dtype() == "float16"
        assert (dtype(Tensor(X, "float64")), dtype(Tensor([[1]]))) == ("float64", "int32")
        (thread := threading.Thread(target=lambda: found.append(dtype()))).start()
        thread.join()
        raise ZeroDivisionError
    assert [*found, dtype()] == ["float32"] * 2
    with pytest.raises(DTypeError, match=r"got float32\. To turn it off, pass None"):
        bg.autocast("float32")


def test_no_program_is_replayed_under_another_dtype(jax):
    for compile in (bg.jit, jax.jit):
        traces = []
        product = compile(lambda x, traces=traces: traces.append(None) or x @ x)
        for dtype in (None, "bfloat16", "float16", None, "bfloat16"):
            with bg.autocast(dtype):
                assert product(Tensor(X)).dtype.name == (dtype or "float32")
        assert product(Tensor(X)).dtype == "float32" and len(traces) == 3


def test_scan_keeps_its_carry_and_remat_its_dtype_after_the_block(backend):
    weight = bg.Param(X[0, 0])

    def gradient(wrap):
        with bg.autocast("bfloat16"):
            last, _ = bg.scan(wrap(lambda c, x: (c @ weight, None)), Tensor(X[1, 1]), length=2)
        assert last.dtype == "float32"
        return weight.grad(last.sum().backward()).tolist()

    assert gradient(bg.remat) == gradient(lambda fn: fn)


def test_an_optimizer_computes_as_it_does_outside():
    def step(dtype):
        bg.seed(0)
        model = nn.Linear(4, 4, bias=False)
        grads = optim.GradientsParams.from_grads((model(Tensor(X)) ** 2).sum().backward(), model)
        with bg.autocast(dtype):
            return optim.Muon(0.1).step(model, grads).weight.tolist()

    assert step("bfloat16") == step(None)


def test_lora_merges_as_it_does_outside():
    model = nn.apply_lora(nn.Sequential(nn.Linear(4, 4)), "layers.0", rank=2).map(lambda x: x + 0.1)
    with bg.autocast("bfloat16"):
        merged = nn.merge_lora(model)
    assert merged[0].weight.tolist() == nn.merge_lora(model)[0].weight.tolist()


@pytest.mark.parametrize("inside", [False, True])
def test_a_compiled_step_keeps_float32_weights_and_moves_the_statistics(backend, inside):
    @bg.jit
    def step(model, sgd, x):
        with bg.autocast("bfloat16") if inside else contextlib.nullcontext():
            hidden = model[0](x)
            loss = model[1](hidden).sum()
        return sgd.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), hidden

    model = nn.Sequential(nn.Linear(1, 1, bias=False, initializer=nn.init.Ones()), nn.BatchNorm(1))
    with bg.autocast(None if inside else "bfloat16"):
        model, hidden = step(model, optim.Sgd(1e-3), Tensor([[8.01], [12.01]]))
    assert hidden.dtype.name == "bfloat16"
    assert {value.dtype.name for value in model.state_dict().values()} == {"float32"}
    found = [model[1].running_mean.value(), model[1].running_var.value(), model[1].beta]
    assert [x.item() for x in found] == pytest.approx([1, 1.3, -2e-3], rel=2e-3)


def test_a_transformer_decodes_with_its_float32_cache():
    layer, x = nn.MultiHeadAttention(4, 2).valid(), Tensor(X[0])
    with bg.autocast("bfloat16"):
        cache = layer.new_cache(2, 4)
        steps = [layer(x[:, at : at + 1], causal=True, cache=cache) for at in range(4)]
    assert_close(bg.concat(steps, 1), layer(x, causal=True), dtype=ml_dtypes.bfloat16)
