"""Adapters, against the dense formula in NumPy."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import burngen as bg
from burngen import Module, Tensor, export, module, nn, optim, record
from burngen.errors import ArgumentError
from burngen.record.convert import convert
from tests.core.test_agreement import READS, REBUILDS, seen_by
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("backend")
X = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)
ADAPTERS = ["first.weight.lora.a", "first.weight.lora.b"]


@module
class Net(Module):
    first: nn.Linear
    norm: nn.BatchNorm
    head: nn.Linear

    def forward(self, x):
        return self.head(self.norm(self.first(x)))


def net():
    return Net(nn.Linear(4, 3), nn.BatchNorm(3), nn.Linear(3, 2))


def tuned(model, glob="first", **options):
    """With adapters that are no longer zero."""
    model = nn.apply_lora(model, glob, 2, **options)
    return model.map(lambda x: x + Tensor.random(x.shape) if x.is_require_grad else x)


def close(actual, expected):
    np.testing.assert_allclose(actual.numpy(), np.asarray(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("alpha", "scale"), [(None, 1), (6, 3)])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_values_and_gradients(alpha, scale, is_quantized):
    base = nn.Linear(4, 3)
    layer = tuned(base.quantize_weights() if is_quantized else base, "*", alpha=alpha)
    w, a, b, bias = layer.state_dict().values()
    y = layer(Tensor(X))
    close(y, X @ (w + scale * a @ b) + bias)
    grads, ones = y.sum().backward(), np.ones((2, 3))
    close(layer.lora.a.grad(grads), scale * X.T @ ones @ b.T)
    close(layer.lora.b.grad(grads), scale * (X @ a).T @ ones)
    assert ("int8" in str(layer)) == is_quantized
    close(nn.merge_lora(layer).weight, w + scale * a @ b)


@pytest.mark.parametrize(
    ("bits", "block"), [(8, "channel"), (8, 2), (4, None), (4, "channel"), (4, 3)]
)
def test_over_each_quantized_form(bits, block, tmp_path):
    base = nn.Linear(4, 3).quantize_weights(bg.Quantizer(bits=bits, block=block))
    layer, x = tuned(base, "*"), Tensor(X).require_grad()
    w, a, b, bias = layer.state_dict().values()
    np.testing.assert_array_equal(w, base.weight.numpy())
    y = layer(x)
    close(y, X @ (w + a @ b) + bias)
    grads, ones = y.sum().backward(), np.ones((2, 3))
    close(x.grad(grads), ones @ (w + a @ b).T)
    close(layer.lora.a.grad(grads), X.T @ ones @ b.T)
    close(layer.lora.b.grad(grads), (X @ a).T @ ones)

    again = nn.apply_lora(nn.Linear(4, 3), "*", 2).load_file(layer.save_file(tmp_path / "all.bpk"))
    assert f"int{bits}" in str(again)
    merged = nn.merge_lora(again)
    close(merged.weight, w + a @ b)
    assert merged.unfreeze().weight.is_require_grad


def test_only_the_adapters_train():
    base = net()
    model, adam = nn.apply_lora(base, "first.weight", 2), optim.Adam(0.1)
    close(model(Tensor(X)), base.valid()(Tensor(X)))

    @bg.jit
    def step(model, adam):
        loss = (model(Tensor(X)) ** 2).sum()
        return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))

    before, after = model.state_dict(), step(step(model, adam), adam).state_dict()
    assert [path for path in after if (after[path] != before[path]).any()] == ADAPTERS
    assert after.keys() - base.state_dict().keys() == set(ADAPTERS)


def training(model):
    return [path for path, param in model.named_params() if param.is_require_grad]


def test_a_second_call_leaves_earlier_adapters_as_they_are():
    first, heads = tuned(net()), ["head.weight.lora.a", "head.weight.lora.b"]
    both = nn.apply_lora(first, "head", 1)
    assert training(both) == ADAPTERS + heads
    close(both(Tensor(X)), first(Tensor(X)))
    assert training(nn.apply_lora(first.freeze(ADAPTERS[0]), "head", 1)) == ADAPTERS[1:] + heads


@pytest.mark.parametrize(
    "options", [{}, {"block": None}, {"only": "first"}, {"select": lambda id, x: True}]
)
def test_quantizing_leaves_adapters_in_floats(options):
    model = tuned(net())
    small = model.quantize_weights(bg.Quantizer(**options))
    assert training(small) == ADAPTERS and "int8[4, 3]" in str(small.first)
    assert small.first.lora.into_record() == model.first.lora.into_record()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_adapters_are_float32_over_a_half_weight(dtype, is_quantized):
    base, x = nn.Linear(4, 3, dtype=dtype), Tensor(X).astype(dtype)
    layer = tuned(base.quantize_weights() if is_quantized else base, "*")
    w, a, b, bias = (one.astype("float32") for one in layer.state_dict().values())
    y = layer(x)
    assert_close(y, x.astype("float32").numpy() @ (w + a @ b) + bias, dtype=x.dtype)
    assert layer.weight.dtype == nn.merge_lora(layer).weight.dtype == x.dtype
    assert layer(Tensor(X)).dtype == base(Tensor(X)).dtype

    grads = y.sum().backward()
    slope = layer.lora.a.grad(grads)
    stepped = optim.Sgd(1e-5).step(layer, optim.GradientsParams.from_grads(grads, layer))
    assert_close(stepped.lora.a, a - 1e-5 * slope.numpy(), dtype="float32", tol=2e-7)


def test_a_half_recurrent_layer_keeps_its_dtype():
    model, x = tuned(nn.Gru(4, 2, dtype="bfloat16"), "*"), Tensor(X[None]).astype("bfloat16")
    assert model(x).dtype == x.dtype


def test_merging_gives_a_plain_model():
    base = net()
    model = tuned(base).valid()
    merged = nn.merge_lora(model)
    close(merged(Tensor(X)), model(Tensor(X)))
    assert str(merged.unfreeze()) == str(base.valid())
    assert merged.first.weight.id == base.first.weight.id


def test_a_tied_weight_is_untied_by_merging_and_a_tied_layer_is_not():
    first, second, shared = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    model = tuned(nn.Sequential(first, second, shared, shared), ["layers.0", "layers.3"])
    merged = nn.merge_lora(model)
    close(merged(Tensor(X)), model(Tensor(X)))
    assert merged[2] is merged[3] and merged[2].weight.id == shared.weight.id
    assert merged[0].weight.id != merged[1].weight.id == first.weight.id


@pytest.mark.parametrize("layer", [lambda: nn.Lstm(4, 2), lambda: nn.Gru(4, 2)])
def test_a_layer_that_reads_its_childrens_weights_uses_the_adapters(layer):
    def run(model):
        output = model(Tensor(X[None]))
        return output[0] if isinstance(output, tuple) else output

    base = layer()
    model = tuned(base, "*")
    close(run(model), run(nn.merge_lora(model)))
    assert abs(run(model) - run(base)).max().item() > 1e-2
    grads = run(model).sum().backward()
    assert all(x.grad(grads) is not None for _, x in model.named_params() if x.is_require_grad)


@pytest.mark.parametrize("suffix", ["bpk", "safetensors", "mpk", "json", "bin"])
def test_files_have_burns_names(suffix, tmp_path):
    model = tuned(net())
    path = model.save_file(tmp_path / f"all.{suffix}")
    assert nn.apply_lora(net(), "first", 2).load_file(path).into_record() == model.into_record()
    if suffix != "bin":
        assert set(ADAPTERS) < record.load_tensors(path).keys()
    if suffix in ("bpk", "safetensors"):
        assert list(record.load_tensors(model.save_file(path, only="*.lora"))) == ADAPTERS


@pytest.mark.parametrize(
    "make", [lambda: nn.Sequential(nn.Linear(4, 4)), lambda: nn.Gru(4, 2), net]
)
@pytest.mark.parametrize("layout", ["pytorch", {"*": "pytorch", "*.weight": "burn"}], ids=str)
def test_pytorchs_layout_needs_merged_weights(make, layout, tmp_path):
    model, path = tuned(make(), "*"), tmp_path / "model.safetensors"
    with pytest.raises(ArgumentError, match=r"\.weight cannot be written.*nn\.merge_lora"):
        model.save_file(path, layout=layout)
    assert not path.exists()
    with pytest.raises(ArgumentError, match=r"nn\.merge_lora"):
        model.state_dict(layout=layout)
    merged = nn.merge_lora(model)
    again = make().load_file(merged.save_file(path, layout=layout))
    np.testing.assert_equal(again.state_dict(), merged.state_dict())
    adapters = record.load_tensors(model.save_file(path, layout=layout, only="*.lora"))
    assert len(adapters) == len(training(model))


def test_safetensors_under_other_names_need_merged_weights(tmp_path):
    model, path, rename = tuned(net()), tmp_path / "model.safetensors", {"^": "transformer."}
    with pytest.raises(ArgumentError, match=r"first\.weight cannot be written.*nn\.merge_lora"):
        model.save_file(path, rename=rename)
    assert not path.exists()
    merged = record.load_tensors(nn.merge_lora(model).save_file(path, rename=rename))
    assert_close(model.first.weight, merged["transformer.first.weight"])
    adapters = record.load_tensors(model.save_file(path, rename=rename, only="*.lora"))
    assert list(adapters) == [f"transformer.{name}" for name in ADAPTERS]


def test_a_released_file_in_pytorchs_layout_opens_whole(tmp_path):
    path = Path(__file__).parents[1] / "stored" / "lora1" / "pytorch.safetensors"
    model = nn.apply_lora(nn.Sequential(nn.Linear(2, 2, bias=False)), "*", 1)
    converted = convert(path, tmp_path / "again.safetensors")
    for loaded in (model.load_file(path), model.load_file(converted, layout="pytorch")):
        assert loaded[0].weight.tolist() == [[11, 102], [23, 204]]
    model.load_state_dict(record.load_tensors(path))
    assert model[0].weight.tolist() == [[11, 102], [23, 204]]


def test_in_pytorchs_layout_adapters_lie_as_pefts_do(tmp_path):
    """The matrices are square, so only what a file says can tell."""
    base = nn.Sequential(nn.Linear(2, 2))
    model, fresh = tuned(base, "*"), nn.apply_lora(base, "*", 2)
    path = model.save_file(tmp_path / "ours.safetensors", only="*.lora", layout="pytorch")
    arrays = load_file(path)
    close(model[0].lora.a.T, arrays["0.weight.lora.a"])
    close(model[0].lora.b.T, arrays["0.weight.lora.b"])
    save_file(arrays, foreign := tmp_path / "foreign.safetensors", {"format": "pt"})
    for file in (path, foreign, convert(foreign, tmp_path / "converted.safetensors")):
        close(fresh.load_file(file, only="*.lora")[0].weight, model[0].weight)
        state = pickle.loads(pickle.dumps(record.load_tensors(file)))
        (other := fresh.clone()).load_state_dict(state, only="*.lora")
        close(other[0].weight, model[0].weight)


def table(**options):
    model = nn.Sequential(nn.Embedding(5, 4, padding_idx=1, **options), nn.TiedLinear(4, 5))
    model[1].weight = model[0].weight
    return model


def test_an_embedding_and_its_tied_head_each_get_their_own():
    model, tokens = tuned(table(), "*", alpha=3), Tensor([[0, 4, 4], [2, 3, 1]])
    weight, a, b, head_a, head_b, bias = (x.numpy() for _, x in model.named_params())
    expected = (weight + 1.5 * a @ b)[tokens.numpy()] @ (weight.T + 1.5 * head_a @ head_b) + bias
    merged = nn.merge_lora(model)
    assert [type(layer) for layer in merged.layers] == [nn.Embedding, nn.TiedLinear]
    assert merged[0].padding_idx == 1
    for way in REBUILDS.values():
        assert way(model).state_dict().keys() == model.state_dict().keys()
    for same in (model, bg.jit(model.forward), merged, pickle.loads(pickle.dumps(model))):
        close(same(tokens), expected)


@pytest.mark.parametrize("small", [False, True])
def test_an_embeddings_adapter_trains_but_not_its_padding(small):
    base = nn.Embedding(5, 4, padding_idx=1, dtype="bfloat16")
    model = nn.apply_lora(base := base.quantize_weights() if small else base, "*", 2)
    tokens, sgd = Tensor([0, 1, 4]), optim.Sgd(0.5)
    for _ in range(2):
        loss = model(tokens).sum()
        model = sgd.step(model, optim.GradientsParams.from_grads(loss.backward(), model))
    change = model(tokens) - base(tokens)
    assert change.dtype == "bfloat16" and (change != 0).any(-1).tolist() == [True, False, True]
    with pytest.raises(IndexError):
        model(Tensor([5]))


def test_every_traversal_agrees():
    model = tuned(net()).to_device("numpy")
    named = [(path, param.id) for path, param in model.named_params()]
    assert [path for path, _ in named[:4]] == ["first.weight", *ADAPTERS, "first.bias"]
    assert seen_by(model.visit)[:4] == named[:4]
    for way in (*REBUILDS.values(), lambda m: pickle.loads(pickle.dumps(m))):
        assert [(path, param.id) for path, param in way(model).named_params()] == named
    for way in READS.values():
        way(model)
    zeroed = bg.replace(model, ADAPTERS[1], model.first.lora.b.map(lambda x: x * 0))
    close(zeroed.first.weight, model.state_dict()["first.weight"])


def test_misuse():
    class Own(nn.Linear):
        pass

    for call, message in [
        (lambda: nn.apply_lora(net(), "norm", 2), r"no path matches 'norm'.*first\.weight"),
        (lambda: nn.apply_lora(net(), "*", 0), "rank"),
        (lambda: nn.apply_lora(nn.Relu(), "*", 2), "Relu has no Linear"),
        (lambda: nn.apply_lora(tuned(net()), "*", 2), "first is a LoraLinear.*merge_lora first"),
        (lambda: nn.apply_lora(nn.Sequential(Own(1, 1)), "*", 2), r"layers\.0 is a Own"),
        (lambda: nn.apply_lora(net(), [], 2), "nothing would train"),
        (lambda: nn.merge_lora(net()), "Net has no adapter"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()


def test_onnx_has_the_adapters(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = tuned(net())
    session = onnxruntime.InferenceSession(export.to_onnx(model, tmp_path / "net.onnx", Tensor(X)))
    close(model.valid()(Tensor(X[:1])), session.run(None, {"x": X[:1]})[0])
