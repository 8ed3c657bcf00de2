"""PyTorch's names and layouts, in both directions."""

import json

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Tensor, module, nn, record
from tests.record.models import NAMED, assert_same, assert_same_arrays, ids, mlp
from tests.support import assert_close

theirs = pytest.importorskip("safetensors.numpy")


@pytest.fixture
def foreign(tmp_path):
    """Writes arrays with the safetensors package, as PyTorch's users do."""

    def write(arrays, name="foreign.safetensors"):
        theirs.save_file({k: np.array(v, order="C") for k, v in arrays.items()}, tmp_path / name)
        return tmp_path / name

    return write


def as_pytorch(state, transposed=("body.weight", "head.weight")):
    return {
        name.replace("gamma", "weight").replace("beta", "bias"): a.T if name in transposed else a
        for name, a in state.items()
    }


def test_saving_in_pytorchs_layout(tmp_path):
    model = mlp()
    path = model.save_file(tmp_path / "m.safetensors", layout="pytorch")
    assert_same_arrays(theirs.load_file(path), as_pytorch(model.state_dict()))
    assert_same_arrays(theirs.load_file(model.save_file(path)), model.state_dict())


def test_a_foreign_file_is_pytorchs_and_leaves_the_receivers_ids(foreign, backend):
    model, receiver = mlp(), mlp()
    loaded = receiver.load_file(foreign(as_pytorch(model.state_dict())))
    assert_same(loaded, model)
    assert ids(loaded) == ids(receiver)


def test_the_wrong_layout_is_explained(foreign):
    model = mlp()
    with pytest.raises(bg.LoadingError, match=r"fit transposed.*Square weights need it too"):
        _ = mlp().load_file(foreign(model.state_dict()))
    assert_same(mlp().load_file(foreign(model.state_dict()), layout="burn"), model)


@pytest.mark.parametrize(
    "layout",
    [
        {"body": "burn"},
        {"*": "pytorch", "body.*": "burn"},
        {"body.weight": "burn", "*": "pytorch"},
        {"norm.weight": "pytorch", "*.bias": "pytorch", "head": "pytorch", "*": "burn"},
    ],
    ids=str,
)
def test_a_mixed_file_like_gpt2s(layout, foreign, tmp_path):
    model = mlp()
    arrays = as_pytorch(model.state_dict(), transposed=["head.weight"])
    assert_same(mlp().load_file(foreign(arrays), layout=layout), model)
    path = model.save_file(tmp_path / "ours.safetensors", layout=layout)
    assert_same_arrays(theirs.load_file(path), arrays)
    assert_same(mlp().load_file(path), model)


def test_globs_that_repeat_the_default_must_say_how_the_rest_lies(foreign):
    model = mlp()
    path = foreign(as_pytorch(model.state_dict()))
    with pytest.raises(bg.BurngenError, match=r'how body\.weight lies\. Add "\*"'):
        _ = mlp().load_file(path, layout={"head": "pytorch"})
    assert_same(mlp().load_file(path, layout={"head": "pytorch", "[bn]*": "pytorch"}), model)


@pytest.mark.parametrize("format", NAMED)
def test_a_mixed_layout_follows_each_tensor_through_a_rename(format, tmp_path):
    saved = Stack([nn.Linear(3, 3), nn.Linear(3, 3)])
    path = saved.save_file(tmp_path / f"m.{format}", layout={"fc.0": "burn"})
    swap = {r"^fc\.0": "other", r"^fc\.1": "fc.0", "^other": "fc.1"}
    assert_same(saved.load_file(path, rename=swap), Stack(saved.fc[::-1]))
    for index, layer in enumerate(saved.fc):
        loaded = nn.Linear(3, 3).load_file(path, rename={rf"^fc\.{index}\.": ""}, ignore="fc")
        assert_same(loaded, layer)
    gapped = nn.Sequential(saved.fc[0], nn.Relu(), saved.fc[1])
    gapped.save_file(path, layout={"layers.2": "burn"})
    assert_same(saved.load_file(path, rename={r"^(layers\.)?": "fc."}), saved)


def test_globs_leave_the_rest_of_our_own_file_as_it_says(tmp_path):
    model = mlp()
    assert_same(mlp().load_file(model.save_file(tmp_path / "m"), layout={"head": "burn"}), model)


LAYERS = {
    "attention": lambda: nn.MultiHeadAttention(4, 2),
    "encoder": lambda: nn.TransformerEncoder(4, 6, 2, 2),
    "encoder, norm first": lambda: nn.TransformerEncoder(4, 6, 2, 2, norm_first=True),
    "lstm": lambda: nn.Lstm(4, 3, bias=True),
    "lstm, no bias": lambda: nn.Lstm(4, 4, bias=False),
    "bilstm": lambda: nn.BiLstm(4, 3, bias=True),
    "gru": lambda: nn.Gru(4, 3, bias=True),
    "sequential": lambda: nn.Sequential(
        nn.Linear(4, 4), nn.Relu(), nn.BatchNorm(5), nn.LayerNorm(4), nn.Linear(4, 2)
    ),
}


def scrambled(layer):
    rng = np.random.default_rng(0)
    return layer.map(lambda tensor: Tensor(rng.normal(0, 0.5, tensor.shape), dtype="float32"))


@pytest.mark.parametrize("format", NAMED)
@pytest.mark.parametrize("name", LAYERS)
def test_a_file_remembers_its_layout_and_the_ids_of_fused_parts(name, format, tmp_path):
    saved = scrambled(LAYERS[name]())
    loaded = LAYERS[name]().load_file(saved.save_file(tmp_path / f"m.{format}", layout="pytorch"))
    assert_same(loaded, saved)
    assert ids(loaded) == ids(saved)


def test_attention_is_fused_in_the_order_query_key_value(tmp_path):
    layer = LAYERS["attention"]()
    stored = theirs.load_file(layer.save_file(tmp_path / "m.safetensors", layout="pytorch"))
    parts = layer.query, layer.key, layer.value
    expected = {
        "in_proj_weight": np.concatenate([part.weight.numpy().T for part in parts]),
        "in_proj_bias": np.concatenate([part.bias.numpy() for part in parts]),
        "out_proj.weight": layer.output.weight.numpy().T,
        "out_proj.bias": layer.output.bias.numpy(),
    }
    assert_same_arrays(stored, expected)


def test_weights_that_bert_keeps_apart_load_under_the_fields_names(foreign):
    model = scrambled(LAYERS["encoder"]())
    state = model.state_dict()
    path = foreign(as_pytorch(state, [name for name in state if name.endswith(".weight")]))
    assert_same(LAYERS["encoder"]().load_file(path), model)


def test_parts_that_cannot_be_fused_are_saved_apart(tmp_path):
    layer = LAYERS["attention"]()
    path = layer.save_file(tmp_path / "m.bpk", layout="pytorch", only="key.weight")
    assert_same_arrays(record.load_tensors(path), {"key.weight": layer.key.weight.numpy().T})
    int8 = layer.quantize_weights(bg.Quantizer())
    assert_same(LAYERS["attention"]().load_file(int8.save_file(path, layout="pytorch")), int8)


def test_a_fused_tensor_of_the_wrong_shape(tmp_path):
    path = nn.MultiHeadAttention(2, 2).save_file(tmp_path / "m.safetensors", layout="pytorch")
    with pytest.raises(bg.LoadingError, match=r"key.weight: .*\(12, 4\).*\(6, 2\) \(in in_proj"):
        _ = LAYERS["attention"]().load_file(path)


@module
class Stack(Module):
    fc: list[nn.Linear]


def numbered(*indices):
    return {f"fc.{index}.weight": np.float32([[index]]) for index in indices}


def stack(*biases):
    return Stack([nn.Linear(1, 1, bias=bias) for bias in biases])


def test_the_gaps_of_a_sequential_close_in_numerical_order(foreign):
    loaded = stack(False, False, False).load_file(foreign(numbered(0, 2, 10)))
    assert [layer.weight.item() for layer in loaded.fc] == [0, 2, 10]


def test_ignored_layers_do_not_keep_gaps_open(foreign):
    path = foreign(numbered(0, 2, 4, 6))
    for ignore, expected in [("fc.6", [0, 2, 4]), ("fc.0", [2, 4, 6])]:
        loaded = stack(False, False, False).load_file(path, ignore=ignore)
        assert [layer.weight.item() for layer in loaded.fc] == expected


def test_gaps_do_not_hide_a_missing_layer_or_move_a_bias(foreign):
    with pytest.raises(bg.LoadingError, match=r"fc\.1\.weight: missing"):
        _ = stack(False, False, False).load_file(foreign(numbered(0, 2)))
    path = foreign(numbered(0, 2, 4) | {"fc.2.bias": np.float32([1])})
    with pytest.raises(
        bg.LoadingError, match=r"(?s)fc\.2\.bias: missing.*fc\.1\.bias .*unexpected"
    ):
        _ = stack(False, False, True).load_file(path)


def test_a_number_that_may_mean_another_layer_is_not_loaded(foreign):
    path, longer = foreign(numbered(0, 2, 4)), stack(False, False, False, False)
    with pytest.raises(bg.LoadingError, match="layers 0, 2, 4 and the module 0, 1, 2, 3"):
        _ = longer.load_file(path, only="fc.2")
    with pytest.warns(bg.BurngenWarning, match=r"fc\.2\.weight may be another layer"):
        loaded = longer.load_file(path, strict=False)
    assert loaded.fc[0].weight.item() == 0
    assert_same(loaded.fc[2], longer.fc[2])
    assert longer.load_file(foreign(numbered(2, 3)), only="fc.2").fc[2].weight.item() == 2


def test_a_number_that_rename_gives_is_final(foreign):
    with pytest.raises(bg.LoadingError, match=r"(?s)fc\.1\.weight: missing.*fc\.7.*unexpected"):
        _ = stack(False, False, False).load_file(foreign(numbered(0, 1, 2)), rename={"1": "7"})


@pytest.mark.parametrize("layout", ["burn", "pytorch"])
def test_only_is_strict_about_surplus_however_the_file_names_it(layout, tmp_path):
    @module
    class Outer(Module):
        net: nn.Sequential
        either: nn.Linear | nn.Conv1d

    def build(depth, bias):
        layers = [nn.Linear(2, 2, bias=bias) for _ in range(depth + 1)]
        return Outer(nn.Sequential(layers[1:]), layers[0])

    path = build(2, True).save_file(tmp_path / "m.bpk", layout=layout)
    for only in ("net.layers.0", "either"):
        with pytest.raises(bg.LoadingError, match=r"bias: unexpected"):
            _ = build(2, False).load_file(path, only=only)
        _ = build(2, False).load_file(path, only=f"{only}.weight")
        _ = build(2, False).load_file(path, only=only, ignore=f"{only}.bias")
    with pytest.raises(bg.LoadingError, match=r"1\.weight: unexpected"):
        _ = build(1, True).load_file(path, only="net.layers")
    _ = build(1, True).load_file(path, only="net.layers.0")


def test_shards_keep_their_fused_ids_and_their_layouts(tmp_path):
    saved, files = scrambled(LAYERS["encoder"]()), {}
    layout = {"*": "pytorch", "layers.1.mha.output": "burn"}
    for part in ("layers.0", "layers.1"):
        path = saved.save_file(tmp_path / f"{part}.safetensors", layout=layout, only=part)
        files |= dict.fromkeys(record.load_tensors(path), path.name)
    (tmp_path / "m.index.json").write_text(json.dumps({"weight_map": files}))
    loaded = LAYERS["encoder"]().load_file(tmp_path / "m.index.json")
    assert_same(loaded, saved)
    assert ids(loaded) == ids(saved)


def test_a_state_dict_of_pytorchs_tensors_has_its_layout():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    twin, layer = torch.nn.Linear(3, 3).bfloat16(), nn.Linear(3, 3)
    layer.load_state_dict(dict(twin.named_parameters()))
    assert_close(layer(Tensor.ones((1, 3))), twin.float()(torch.ones(1, 3)).detach())


def test_a_list_with_absent_members_keeps_its_positions(foreign):
    @module
    class Optional(Module):
        fc: list[nn.Linear | None]

    model = Optional([nn.Linear(1, 1, bias=False), None, nn.Linear(1, 1, bias=False)])
    assert model.load_file(foreign(numbered(0, 2))).fc[2].weight.item() == 2
    with pytest.raises(bg.LoadingError, match=r"(?s)fc\.0\.weight: missing.*fc\.1\.weight"):
        _ = model.load_file(foreign(numbered(1, 2)))


def test_an_index_of_shards(foreign, tmp_path):
    model = mlp()
    arrays = as_pytorch(model.state_dict())
    files = {name: f"{name.partition('.')[0]}.safetensors" for name in arrays}
    for file in set(files.values()):
        foreign({name: array for name, array in arrays.items() if files[name] == file}, file)
    index = tmp_path / "model.safetensors.index.json"

    def load(weight_map, path=index):
        index.write_text(json.dumps({"metadata": {"total_size": 104}, "weight_map": weight_map}))
        return mlp().load_file(path)

    assert_same(load(files), model)
    assert_same(load(files, tmp_path / "model.safetensors"), model)
    for file, cause in [
        ("gone.safetensors", "gone.safetensors, a shard of .*No such file"),
        ("../head.safetensors", "not a file in the index's folder"),
        ("body.safetensors", "body.safetensors lacks head.bias"),
        (index.name, "not a Burn record"),
    ]:
        with pytest.raises(bg.RecorderError, match=cause):
            load(files | {"head.bias": file})


def torch_twin(name, torch):
    def encoder(norm_first):
        layer = torch.nn.TransformerEncoderLayer(
            4, 2, 6, activation="gelu", batch_first=True, norm_first=norm_first
        )
        return torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    layers = torch.nn
    return {
        "attention": lambda: layers.MultiheadAttention(4, 2, batch_first=True),
        "encoder": lambda: encoder(False),
        "encoder, norm first": lambda: encoder(True),
        "lstm": lambda: layers.LSTM(4, 3, batch_first=True),
        "lstm, no bias": lambda: layers.LSTM(4, 4, bias=False, batch_first=True),
        "bilstm": lambda: layers.LSTM(4, 3, batch_first=True, bidirectional=True),
        "gru": lambda: layers.GRU(4, 3, batch_first=True),
        "sequential": lambda: layers.Sequential(
            layers.Linear(4, 4),
            layers.ReLU(),
            layers.BatchNorm1d(5),
            layers.LayerNorm(4),
            layers.Linear(4, 2),
        ),
    }[name]().eval()


@pytest.mark.parametrize("name", LAYERS)
def test_pytorch_loads_our_file_strictly_and_we_load_its(name, tmp_path):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from safetensors.torch import load_file

    def first(result):
        return result[0] if isinstance(result, tuple) else result

    layer, twin = scrambled(LAYERS[name]()).valid(), torch_twin(name, torch)
    path = layer.save_file(tmp_path / "m.safetensors", layout="pytorch")
    twin.load_state_dict(load_file(path), strict=True)
    x = np.random.default_rng(1).normal(size=(2, 5, 4)).astype(np.float32)
    expected = first(twin(*[torch.from_numpy(x)] * (3 if name == "attention" else 1)))
    assert_close(first(layer(Tensor(x))), expected.detach())

    torch.save({"epoch": 3, "model": twin.state_dict()}, tmp_path / "m.pt")
    with pytest.raises(bg.LoadingError, match=r"PyTorchFileRecorder\(key='model'\)"):
        _ = layer.load_file(tmp_path / "m.pt")
    recorder = record.PyTorchFileRecorder(key="model")
    assert_same(LAYERS[name]().load_file(tmp_path / "m.pt", recorder), layer)
