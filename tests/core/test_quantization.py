"""Quantization by channel and by block, in 8 and 4 bits, against a plain NumPy reference."""

import copy
import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Param, Tensor, module, nn, optim, record
from burngen.errors import ArgumentError, IndexingError
from burngen.record.convert import convert
from burngen.tensor import linear, quantize
from tests.support import assert_close, peak_bytes

FORMS = [(8, "auto"), (8, "channel"), (8, 4), (4, None), (4, "channel"), (4, 4)]
each_form = pytest.mark.parametrize(("bits", "block"), FORMS)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def reference(weight, bits, extents):
    """The floats that quantization leaves, one block at a time."""
    out, top = np.empty_like(weight), 2 ** (bits - 1) - 1
    extents = extents or weight.shape
    starts = (range(0, size, extent) for size, extent in zip(weight.shape, extents, strict=True))
    for corner in itertools.product(*starts):
        at = tuple(slice(a, a + n) for a, n in zip(corner, extents, strict=True))
        scale = np.abs(weight[at]).max() / np.float32(top)
        ratio = (weight[at] / scale).astype(np.float64)
        out[at] = np.sign(ratio) * np.floor(np.abs(ratio) + 0.5) * scale
    return out


@module
class Net(Module):
    table: nn.Embedding
    mix: nn.Linear
    head: Param

    def __init__(self):
        self.table, self.mix = nn.Embedding(7, 16), nn.Linear(16, 16)
        self.head = self.table.weight

    def forward(self, tokens):
        return self.mix(self.table(tokens)) @ self.head.T


def small_net(bits, block):
    return Net().quantize_weights(bg.Quantizer(bits=bits, block=block))


def forms(model):
    found = {path: param.val()._quantized for path, param in model.named_params()}
    return {
        path: None if x is None else (x.scheme, x.values.tolist(), x.scale.tolist())
        for path, x in found.items()
    }


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(
    ("layer", "block", "extents"),
    [
        (lambda: nn.Linear(9, 5), "channel", (9, 1)),
        (lambda: nn.Linear(9, 6), 4, (4, 1)),
        (lambda: nn.Embedding(5, 8), "channel", (1, 8)),
        (lambda: nn.Embedding(6, 9), 3, (1, 3)),
        (lambda: nn.Conv2d(4, 5, 3), "channel", (1, 4, 3, 3)),
        (lambda: nn.Conv2d(4, 5, 3), 2, (1, 2, 1, 1)),
        (lambda: nn.Conv2d(4, 5, (3, 4)), 8, (1, 4, 1, 2)),
        (lambda: nn.Conv2d(4, 4, 3, groups=4), 32, (1, 1, 3, 3)),
        (lambda: nn.ConvTranspose2d(4, 5, 3), "channel", (4, 1, 3, 3)),
        (lambda: nn.ConvTranspose2d(6, 4, 3, groups=2), "channel", (3, 1, 3, 3)),
        (lambda: nn.ConvTranspose1d(6, 4, 3, groups=2), 2, (1, 1, 1)),
    ],
)
def test_a_block_holds_weights_that_feed_one_output(layer, block, extents, bits):
    model = layer()
    small = model.quantize_weights(bg.Quantizer(bits=bits, block=block))
    expected = reference(model.weight.numpy(), bits, extents)
    np.testing.assert_array_equal(small.weight.numpy(), expected)
    assert f"int{bits}{list(expected.shape)}" in str(small)
    assert not small.weight.is_require_grad


@module
class Bare(Module):
    weight: Param


def stacked(make):
    return make().map(lambda x: bg.stack([x, 2 * x, 3 * x]))


@pytest.mark.parametrize(
    ("layer", "extents"),
    [
        (lambda: nn.Linear(255, 3), (255, 1)),
        (lambda: nn.Linear(768, 2), (192, 1)),
        (lambda: nn.Linear(257, 2), (257, 1)),  # A prime leaves Burn only a scale for each weight.
        (lambda: nn.Embedding(3, 512), (1, 128)),
        (lambda: nn.Conv1d(257, 2, 3), (1, 1, 3)),
        (lambda: nn.Conv2d(256, 2, 3), (1, 128, 3, 3)),
        (lambda: nn.Conv3d(4, 2, 2, groups=2), (1, 2, 2, 2, 2)),
        (lambda: nn.ConvTranspose1d(4, 3, 2), (4, 1, 2)),
        (lambda: nn.ConvTranspose2d(4, 4, 3, groups=4), (1, 1, 3, 3)),
        (lambda: nn.ConvTranspose3d(4, 6, 2, groups=2), (2, 1, 2, 2, 2)),
        (lambda: stacked(lambda: nn.Linear(4, 5)), (1, 4, 1)),
        (lambda: stacked(lambda: nn.Conv2d(2, 5, 3)), (1, 1, 2, 3, 3)),
        (lambda: Bare(Param(normal(6, 5))), (6, 1)),
        (lambda: Bare(Param(normal(6, 5) * np.float32([45, 1, 1, 1, 1]))), (6, 1)),
        (lambda: Bare(Param(normal(6, 5).T * np.float32([[45], [1], [1], [1], [1]]))), (1, 6)),
        (lambda: Bare(Param(normal(2, 6, 5))), (1, 6, 1)),
        (lambda: Bare(Param(normal(2, 6, 5, 3))), (1, 6, 5, 3)),
    ],
)
def test_by_default_no_two_outputs_share_a_scale(backend, layer, extents):
    model = layer()
    small = model.quantize_weights()
    assert small.weight.val().scheme.block == extents
    np.testing.assert_array_equal(small.weight.numpy(), reference(model.weight.numpy(), 8, extents))
    assert [path for path, form in forms(small).items() if form] == ["weight"]


def test_a_tied_kernel_suits_both_of_its_layers():
    down, up = nn.Conv2d(4, 6, 3), nn.ConvTranspose2d(6, 4, 3)
    up.weight = down.weight
    assert nn.Sequential(down, up).quantize_weights()[1].weight.val().scheme.block == (1, 1, 3, 3)


def test_a_large_channel_costs_the_others_nothing_unless_one_scale_is_asked_for(backend):
    weight = normal(64, 8) * np.float32([1e4, *[1] * 7])
    layer = bg.replace(nn.Linear(64, 8), "weight", Param(weight))
    assert_close(layer.quantize_weights().weight[:, 1:], weight[:, 1:], tol=0.015)
    with pytest.warns(bg.BurngenWarning, match=r"(?s)weight: \d+% .*Leave out block="):
        assert layer.quantize_weights(bg.Quantizer(block=None)).weight.val().scale.shape == ()


def test_by_default_a_tensor_that_would_be_wiped_out_stays_in_floats(backend):
    weight = normal(8, 8) * np.float32([[1e4], *[[1]] * 7])
    model = nn.Sequential(bg.replace(nn.Linear(8, 8), "weight", Param(weight)), nn.Linear(8, 8))
    small = model.quantize_weights()
    assert [path for path, form in forms(small).items() if form] == ["layers.1.weight"]
    np.testing.assert_array_equal(small[0].weight.numpy(), weight)


def test_quantizing_freezes_nothing_so_a_step_raises(backend):
    def stepped(model):
        loss = model(Tensor.ones((1, 4))).sum()
        return optim.Sgd(1.0).step(model, optim.GradientsParams.from_grads(loss.backward(), model))

    small = nn.Linear(4, 4).quantize_weights()
    with pytest.raises(bg.BurngenError, match="quantized"):
        stepped(small)
    assert_close(stepped(small.freeze("weight")).bias, small.bias.numpy() - 1)


def test_the_default_quantizer_is_a_mapper_too():
    layer = nn.Linear(6, 4)
    assert forms(layer.map(bg.Quantizer())) == forms(layer.quantize_weights())


def test_a_subclass_may_keep_state_and_change_the_weights():
    class Clipping(bg.Quantizer):
        count = 0

        def map_float(self, id, tensor):
            self.count += 1
            return super().map_float(id, tensor.clip(-1, 1))

    found = forms(Net().quantize_weights(quantizer := Clipping(only="table")))
    assert (quantizer.count, found["table.weight"][0].block) == (3, (1, 16))
    assert found["mix.weight"] is None


@pytest.mark.parametrize(
    ("shape", "bits", "extents"),
    [((6, 8), 8, (1, 4)), ((6, 7), 4, (4, 1)), ((5, 7), 4, (2, 3)), ((5, 4), 4, ())],
)
def test_rows_and_transposes(backend, shape, bits, extents):
    weight = normal(*shape)
    small, expected = quantize(Tensor(weight), bits, extents), reference(weight, bits, extents)
    assert small.values.nbytes <= (weight.size + shape[0]) * bits / 8
    rows = np.array([[3, 0], [-1, 3]])
    for ours, theirs in ((small, expected), (small.T, expected.T)):
        assert ours._quantized is not None
        for key in (rows, -2, slice(1, None, 2), (..., 1))[: 1 if backend == "jax" else None]:
            taken = bg.jit(lambda x, key=key: x[key])(ours)
            np.testing.assert_array_equal(taken.numpy(), theirs[key])
    with pytest.raises(IndexingError, match=rf"9.*\({shape[0]}, {shape[1]}\)"):
        small[9]


@pytest.mark.parametrize(
    ("shape", "bits", "extents"),
    [
        ((640, 500), 8, (640, 1)),
        ((640, 500), 8, (160, 1)),
        ((601, 500), 4, (300, 200)),
        ((640, 500), 4, (64, 1)),
        ((601, 501), 4, (75, 1)),
        ((600, 501), 4, (1, 64)),
        ((601, 500), 8, (100, 200)),
        ((601, 501), 4, ()),
        ((1202, 501), 4, (75, 1)),
    ],
)
@pytest.mark.parametrize(
    ("backend", "count"), [("numpy", 1), ("numpy", 40), ("jax", 2)], indirect=["backend"]
)
def test_large_products_and_their_gradients(backend, shape, bits, extents, count):
    weight = normal(*shape)
    small, floats = quantize(Tensor(weight), bits, extents), reference(weight, bits, extents)
    np.testing.assert_array_equal(small.numpy(), floats)
    for flip, exact in ((False, floats), (True, floats.T)):
        data, slope = normal(count, len(exact)), normal(count, exact.shape[1])

        @bg.jit
        def both(x, small, slope, flip=flip):
            x = x.require_grad()
            out = x @ small.T if flip else linear(x, small)
            return out.detach(), x.grad((out * slope).sum().backward())

        out, grad = both(Tensor(data), small, Tensor(slope))
        assert_close(out, data.astype(np.float64) @ exact, tol=1e-3)
        assert_close(grad, slope.astype(np.float64) @ exact.T, tol=1e-3)


@pytest.mark.parametrize(("dtype", "count"), [("float32", 1), ("bfloat16", 1), ("bfloat16", 2)])
def test_few_rows_times_a_half_weight(jax, dtype, count):
    x = Tensor(normal(1, 1, 256).repeat(count, 0)).astype(dtype).require_grad()
    weight = Tensor(normal(256, 300) / 16).astype("bfloat16").require_grad()
    out = linear(x, weight, Tensor.ones(300, dtype=dtype))
    rows, matrix = (one.astype("float32").numpy() for one in (x, weight))
    tol, grads = 1e-4 if dtype == "float32" else 0.03, out.sum().backward()
    assert (out.dtype, weight.grad(grads).dtype) == (x.dtype, weight.dtype)
    assert_close(out.astype("float32"), rows @ matrix + 1, tol=tol)
    assert_close(x.grad(grads).astype("float32"), np.tile(matrix.sum(1), (count, 1, 1)), tol=tol)
    assert_close(weight.grad(grads).astype("float32"), rows.sum(0).T.repeat(300, 1), tol=0.01)


@pytest.mark.parametrize("form", ["bfloat16", (8, (1, 1024)), (4, (1, 32))], ids=str)
def test_jax_decodes_without_a_float_copy(jax, form):
    if jax.default_backend() != "cpu":
        pytest.skip("these products are for the CPU")
    if form == "bfloat16" and jax.__version_info__[:2] == (0, 8):
        pytest.skip("the XLA of JAX 0.8 does not fuse this conversion")
    table = Tensor(normal(4001, 1024))
    table = table.astype(form) if form == "bfloat16" else quantize(table, *form)

    def decode(token, table, weight):
        return linear(table[token] @ table.T, weight)._array

    program = jax.jit(decode).lower(Tensor([[3]]), table, table).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4001 * 1024


def test_autocast_narrows_a_large_layer_and_its_bias(backend):
    pytest.importorskip("ml_dtypes")
    small, x = nn.Linear(400, 400).quantize_weights(bg.Quantizer(block="channel")), normal(1, 400)
    with bg.autocast("bfloat16"):
        out = small(Tensor(x))
    assert out.dtype.name == "bfloat16"
    assert_close(out.astype("float32"), x @ small.weight.numpy() + small.bias.numpy(), tol=0.03)


def test_jax_differentiates_a_lookup_in_a_half_table(jax):
    table, rows = Tensor(normal(300, 256)).astype("bfloat16"), Tensor([5, -1, 5])
    np.testing.assert_array_equal(table[rows].numpy(), table.numpy()[[5, -1, 5]])
    slope = jax.jit(jax.grad(lambda table, rows: table[rows].sum()._array))(table, rows)
    assert slope[:, 0].tolist() == np.bincount([5, 299, 5]).tolist()


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("extents", [(), (768, 1), (1, 768), (32, 1), (1, 32)], ids=str)
def test_one_row_times_a_matrix_whose_last_slab_is_short(backend, bits, extents):
    weight, x = normal(768, 768), normal(1, 768)
    small, floats = quantize(Tensor(weight), bits, extents), reference(weight, bits, extents)
    assert_close(Tensor(x) @ small, x @ floats, tol=1e-3)
    assert_close(Tensor(x) @ small.T, x @ floats.T, tol=1e-3)


def test_jax_differentiates_and_maps_the_loop_over_slabs(jax):
    small, x = quantize(Tensor(normal(600, 1000)), 4, (32, 1)), normal(2, 600)
    slope = jax.vmap(jax.grad(lambda row: linear(Tensor(row), small).sum()._array))(x)
    assert_close(slope, np.tile(small.numpy().sum(1), (2, 1)), tol=1e-3)


@pytest.mark.parametrize(("bits", "extents"), [(8, (2000, 1)), (4, (32, 1)), (4, (1, 32))])
def test_no_float_copy_is_made(bits, extents):
    small = quantize(Tensor(normal(2000, 1600), device="numpy"), bits, extents)
    peak = peak_bytes(lambda: (small[np.arange(20)] @ small.T)[:2] @ small)
    assert peak < 0.2 * 4 * small.size


@each_form
def test_the_form_survives_every_way_through_a_model(backend, bits, block):
    small, tokens = small_net(bits, block), Tensor([[0, 6, 3]])
    table, mix = small.table.weight.numpy(), small.mix.weight.numpy()
    expected = (table[[[0, 6, 3]]] @ mix + small.mix.bias.numpy()) @ table.T
    assert_close(bg.jit(Net.forward)(small, tokens), expected, tol=1e-4)
    for other in (
        pickle.loads(pickle.dumps(small)),
        copy.deepcopy(small),
        small.clone().valid().freeze().map(lambda x: x),
        small.to_device("numpy"),
        bg.jit(lambda model: model)(small),
        bg.merge(*bg.split(small)),
        Net().load_record(pickle.loads(pickle.dumps(small.into_record()))),
        small.quantize_weights(),
    ):
        assert forms(other) == forms(small)
        assert other.head is other.table.weight


@each_form
def test_floats_load_into_a_quantized_model_in_its_form(bits, block):
    floats = Net()
    loaded = small_net(bits, block).load_record(floats.into_record())
    assert forms(loaded) == forms(floats.quantize_weights(bg.Quantizer(bits=bits, block=block)))


@each_form
@pytest.mark.parametrize("format", ["bpk", "mpk", "bin", "json"])
def test_files(tmp_path, bits, block, format):
    def model():
        return nn.Sequential(Net(), nn.Conv2d(3, 5, 3), nn.Linear(301, 3))

    small = model().quantize_weights(bg.Quantizer(bits=bits, block=block))
    small.save_file(path := tmp_path / f"small.{format}")
    assert forms(model().load_file(path)) == forms(small)
    if format != "bin":
        stored = record.load_tensors(path)
        for name, floats in small.state_dict().items():
            np.testing.assert_array_equal(stored[name], floats)


@pytest.mark.parametrize("format", ["mpk", "json"])
def test_converting_keeps_the_default_form(tmp_path, format):
    def model():
        return nn.Sequential(nn.Linear(300, 3), nn.ConvTranspose2d(4, 2, 3, groups=2))

    small = model().quantize_weights()
    source, back = small.save_file(tmp_path / f"small.{format}"), tmp_path / "back.bpk"
    assert forms(model().load_file(convert(source, back))) == forms(small)


def test_pytorchs_layout_transposes_the_scales(backend, tmp_path):
    small = nn.Linear(8, 6).quantize_weights(bg.Quantizer(bits=4, block=4))
    small.save_file(path := tmp_path / "small.bpk", layout="pytorch")
    np.testing.assert_array_equal(record.load_tensors(path)["weight"], small.weight.numpy().T)
    assert forms(nn.Linear(8, 6).load_file(path)) == forms(small)


def test_a_checkpoint_keeps_a_bare_quantized_tensor(backend, tmp_path):
    small = small_net(4, 4)
    bg.save_checkpoint(tmp_path / "run", model=small, bare=small.mix.weight.val())
    found = bg.load_checkpoint(tmp_path / "run", model=Net())
    assert forms(found["model"]) == forms(small)
    assert found["bare"].scheme == small.mix.weight.val().scheme
    assert found["bare"].tolist() == small.mix.weight.tolist()


def test_four_bits_take_under_a_fifth(tmp_path):
    small = nn.Linear(256, 256, bias=False).quantize_weights(bg.Quantizer(bits=4, block=32))
    small.save_file(tmp_path / "small.bpk")
    weight = small.weight.val()
    assert weight.values.nbytes + weight.scale.nbytes == 256 * 256 * 5 // 8
    assert (tmp_path / "small.bpk").stat().st_size < 0.16 * 4 * 256 * 256


def test_lora_trains_over_four_bits(backend):
    small, tokens = small_net(4, 4), Tensor([0, 6, 3])
    model, adam, losses = nn.apply_lora(small, "mix", 2), optim.Adam(0.05), []

    @bg.jit
    def step(model, adam):
        loss = (model(tokens) ** 2).mean()
        return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), loss

    for _ in range(10):
        model, loss = step(model, adam)
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert forms(model)["mix.weight"] == forms(small)["mix.weight"]
    assert_close(nn.merge_lora(model)(tokens), model(tokens).numpy(), tol=1e-4)


def test_only_chooses_by_path():
    def taken(model, **options):
        small = model.quantize_weights(bg.Quantizer(**options))
        return [path for path, form in forms(small).items() if form]

    assert taken(Net(), only="mix") == ["mix.weight"]
    assert taken(Net(), only=["head"]) == ["table.weight"]
    assert taken(Net(), only="mix", select=lambda id, x: x.ndim == 1, block=4) == ["mix.bias"]
    layer = nn.Linear(4, 4)
    twins = nn.Sequential(layer, layer.map(lambda x: x))  # One id and one tensor, in two Params.
    assert taken(twins, only="*.1") == ["layers.1.weight"]
    with pytest.raises(ArgumentError, match=r"only, among the weights: no path matches 'mix.bias'"):
        taken(Net(), only="mix.bias")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bits": 3}, "bits must be 8 or 4, got 3"),
        ({"bits": 4.0}, "bits must be 8 or 4"),
        ({"block": 0}, "block must be None"),
        ({"block": True}, "block must be None"),
        ({"block": "row"}, "got 'row'"),
        ({"only": []}, "only is empty"),
        ({"select": "mix"}, "pass only="),
    ],
)
def test_bad_settings(options, words):
    with pytest.raises(ArgumentError, match=words):
        bg.Quantizer(**options)


def test_map_cannot_know_the_layers():
    with pytest.raises(ArgumentError, match=r"Call model.quantize_weights"):
        Net().map(bg.Quantizer(block="channel"))


def test_zeros_and_values_that_are_not_finite():
    small = quantize(Tensor([[0.0, 7.0], [0.0, -3.5]]), 4, (2, 1))
    assert small.tolist() == [[0, 7], [0, -4]]
    assert quantize(Tensor.zeros((0, 3)), 4, (1, 1)).numpy().shape == (0, 3)
    with pytest.raises(ArgumentError, match="finite"):
        quantize(Tensor([[1.0, np.nan]]), 8, (1, 1))


def test_a_stored_default_quantizer_and_its_result_open_whole():
    path = Path(__file__).parents[1] / "stored" / "auto_blocks1" / "quantized.pkl"
    quantizer, small = pickle.loads(path.read_bytes())
    floats = small.map(lambda x: x.dequantize())
    assert floats.weight.tolist() == [[127, 0.625], [-64, -15.875]]
    assert floats.weight.is_require_grad
    assert forms(floats.quantize_weights(quantizer)) == forms(small)
