"""`burngen scaffold`: the classes load the file, read well, and pass the checkers."""

import ast
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.scaffold.source import scaffold
from tests.porting.scaffolds import (
    assert_holds_every_value,
    assert_passes,
    class_counts,
    scaffolded,
)
from tests.record.torch_files import tensor, zip_file
from tests.support import assert_close


def written(folder, shapes, name="weights"):
    """A safetensors file, as PyTorch's users write it, of random tensors with these shapes."""
    rng, path = np.random.default_rng(0), folder / f"{name}.safetensors"
    arrays = {
        key: shape if isinstance(shape, np.ndarray) else rng.random(shape, np.float32)
        for key, shape in shapes.items()
    }
    save_file(arrays, path, metadata={"format": "pt"})
    return path


def under(prefix, shapes):
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def linear(d_input, d_output):
    return {"weight": (d_output, d_input), "bias": (d_output,)}


def batch_norm(size):
    return dict.fromkeys(["weight", "bias", "running_mean", "running_var"], (size,))


def residual(inputs, outputs):
    shapes = {"conv.weight": (outputs, inputs, 3, 3), **under("bn", batch_norm(outputs))}
    shapes["bn.num_batches_tracked"] = np.array(7)
    if inputs != outputs:
        shapes["down.0.weight"] = (outputs, inputs, 1, 1)
        shapes |= under("down.1", batch_norm(outputs))
    return shapes


def gpt2_block(at):
    shapes = {"attn.c_attn.weight": (4, 12), "attn.c_attn.bias": (12,), "attn.bias": (1, 1, 5, 5)}
    return under(f"h.{at}", shapes | under("attn.c_proj", linear(4, 4)))


ODD_KEYS = [
    *("class", "my-layer", "my_layer", "my layer", "9lives", "", "visit", "forward", "nn", "list"),
    *(
        "__init__",
        "_bg",
        "self",
        "l",
        "größe",
        "\ufb01t",
        "权重",
        "a\\",
        "a\\1",
        "(",
        "*",
        "{{ 7 }}",
    ),
    *(
        '"""\nraise SystemExit\n"""',
        "'\"",
        "\x1b[2J",
        "\u202e",
        "x\n",
        "x",
        "Model",
        "None",
        "w" * 60,
    ),
]
CASES = {
    "resnet": under("layer1.0", residual(2, 2))
    | under("layer1.1", residual(2, 2))
    | under("layer2.0", residual(2, 4))
    | under("layer2.1", residual(4, 4))
    | under("layer3.0", residual(4, 6)),
    "gpt2": gpt2_block(0) | gpt2_block(1) | {"wte.weight": (9, 4), "lm_head.weight": (9, 4)},
    "sequential": under("0", linear(2, 3)) | under("2", linear(3, 3)) | under("3", batch_norm(3)),
    "lone_layer": linear(3, 3),
    "odd_keys": {f"{key}.weight": (2, 2) for key in ODD_KEYS},
    "odd_blocks": {f"{key}.{key}.w{at}": (2,) for at, key in enumerate(ODD_KEYS)},
    "odd_places": {"a": (1,), "a.b": (2,), "c.0": (3,), "c.d": (4,), "e.0": (5,), "f.999": (6,)},
    "tensors": {"a.0": (2,), "a.2": (3,), "b.0.0": (), "b.1.0": (0,), "steps": np.array([2**40])}
    | {"running_max": (2,), "wide": np.array([1e300]), "flags": np.array([True, False])},
    "stages": {
        f"stages.{stage}.blocks.{block}.{name}": (width, width)
        for stage, (width, depth) in enumerate([(2, 2), (3, 4), (4, 1)])
        for block in range(depth)
        for name in ("fc1.weight", "fc2.weight")
    },
    "uneven_stages": under("s.0.b.0", residual(2, 2))
    | under("s.1.b.0", residual(2, 4))
    | under("s.1.b.1", residual(4, 4)),
    "own_extras": under("b.0.fc", linear(2, 2))
    | {"b.1.fc.weight": (2, 2), "b.1.gate": (3,), "b.1.mask": (2,)}
    | {"b.2.fc.weight": (2, 2), "b.2.gate": (5,)},
    "recurrent": {
        f"{name}.weight_{kind}_l{at}": (2, 2)
        for name, numbers in {"stack": (0, 1, 2), "gap": (0, 1, 3), "late": (1,)}.items()
        for at in numbers
        for kind in ("ih", "hh")
    },
    "convolutions": {"dw.weight": (4, 1, 3, 3), "up.weight": (4, 2, 2, 2), "up.bias": (2,)}
    | {"c.0.k.weight": (2, 2, 1, 3), "c.1.k.weight": (2, 2, 3, 3), "volume.weight": (2,) * 5},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    return {name: written(folder, shapes, name) for name, shapes in CASES.items()}


def loaded(path):
    made = scaffolded(path)
    return made.load(path), made.text


@pytest.mark.parametrize("case", CASES)
def test_the_model_holds_every_value(files, case):
    assert_holds_every_value(loaded(files[case])[0], files[case])


@pytest.mark.slow
def test_the_output_passes_ruff_and_mypy(files, tmp_path):
    for name, path in files.items():
        (tmp_path / f"{name}.py").write_text(scaffold(str(path)), encoding="utf-8")
    assert_passes(tmp_path, "ruff check", "ruff format --diff", "ruff format --diff --isolated")
    assert_passes(tmp_path, "mypy --strict")


def real_files(fixtures):
    paths = [p for p in fixtures.rglob("*") if p.suffix in (".pt", ".mpk", ".bpk", ".safetensors")]
    assert len(paths) > 50
    return paths


def test_every_real_file_loads(fixtures):
    for path in real_files(fixtures):
        assert_holds_every_value(loaded(path)[0], path)


@pytest.mark.slow
def test_the_output_for_real_files_passes_ruff_and_mypy(fixtures, tmp_path):
    for at, path in enumerate(real_files(fixtures)):
        (tmp_path / f"model_{at}.py").write_text(scaffold(str(path)), encoding="utf-8")
    assert_passes(tmp_path, "ruff check", "ruff format --diff", "mypy --strict")


@pytest.mark.slow
def test_a_real_model_computes_what_pytorch_did(fixtures, backend):
    model = loaded(fixtures / "burn" / "mnist.pt")[0].valid()
    images = np.load(fixtures / "mnist-1000.npz")["images"][:32, None]
    x = Tensor(((images / 255 - 0.1307) / 0.3081).astype("float32"))
    for conv in (model.conv1, model.conv2, model.conv3):
        x = nn.Relu()(conv(x))
    x = model.norm2(model.fc2(nn.Relu()(model.fc1(model.norm1(x).reshape(32, -1)))))
    expected = np.load(fixtures / "burn" / "mnist.pt.logits.npy")
    assert_close(nn.LogSoftmax()(x), expected, tol=1e-3)


def test_blocks_share_a_class_whose_arguments_are_their_differences(files):
    model, text = loaded(files["resnet"])
    assert class_counts(model) == {"Model": 1, "Block": 5, "Conv2d": 7, "BatchNorm": 7}
    assert "    down: tuple[nn.Conv2d, nn.BatchNorm] | None\n" in text
    assert "self.layer1 = [Block(2, 2) for _ in range(2)]\n" in text
    assert "self.layer2 = [Block(2, 4, down=True), Block(4, 4)]\n" in text
    assert "# Or a transposed one. Not in the file: stride, padding, dilation, groups.\n" in text


def test_the_length_of_a_list_can_be_an_argument(files):
    text = loaded(files["stages"])[1]
    assert "self.blocks = [Block(d_input) for _ in range(count)]\n" in text
    assert "self.stages = [Stage(2, 2), Stage(3, 4), Stage(4, 1)]\n" in text


def test_small_blocks_that_are_alike_by_chance_keep_their_own_classes(tmp_path):
    shapes = under("pooler.dense", linear(2, 2)) | under("mlp.intermediate.dense", linear(2, 2))
    assert {"Pooler", "Intermediate"} <= class_counts(loaded(written(tmp_path, shapes))[0]).keys()


def test_gaps_keep_the_numbers_of_the_file(files):
    model, text = loaded(files["sequential"])
    assert [type(one) for one in model.layers] == [nn.Linear, nn.Identity, nn.Linear, nn.BatchNorm]
    assert "An Identity stands for a layer without weights" in text


def test_square_weights_lie_as_their_neighbours_do(files):
    (model, text), stored = loaded(files["gpt2"]), bg.record.load_tensors(files["gpt2"])
    assert_close(model.h[1].attn.c_proj.weight, stored["h.1.attn.c_proj.weight"])
    assert_close(model.lm_head.weight, stored["lm_head.weight"].T)
    assert isinstance(model.wte, nn.Embedding)
    assert "A guess: stored as [in, out]" in text
    assert "h.0.attn.bias" not in dict(model.named_params())


def test_a_lone_square_weight_is_pytorchs(files):
    stored = bg.record.load_tensors(files["lone_layer"])
    assert_close(loaded(files["lone_layer"])[0].linear.weight, stored["weight"].T)


@bg.module
class Holder(bg.Module):
    part: object


LAYERS = {
    "Linear": lambda: nn.Linear(3, 3),
    "Conv1d": lambda: nn.Conv1d(2, 3, 2, bias=False),
    "Conv2d": lambda: nn.Conv2d(2, 3, (1, 2)),
    "ConvTranspose2d": lambda: nn.ConvTranspose2d(2, 3, 2),
    "BatchNorm": lambda: nn.BatchNorm(3),
    "LayerNorm": lambda: nn.LayerNorm(3),
    "RmsNorm": lambda: nn.RmsNorm(3),
    "PRelu": lambda: nn.PRelu(),
    "Lstm": lambda: nn.Lstm(2, 3),
    "BiLstm": lambda: nn.BiLstm(2, 3),
    "Gru": lambda: nn.Gru(2, 3, bias=False),
    "SwiGlu": lambda: nn.SwiGlu(2, 3),
    "MultiHeadAttention": lambda: nn.MultiHeadAttention(4, 2),
    "PositionWiseFeedForward": lambda: nn.PositionWiseFeedForward(2, 3),
    "TransformerEncoderLayer": lambda: nn.TransformerEncoderLayer(4, 6, 2, norm_first=True),
    "GroupNorm": lambda: nn.GroupNorm(2, 4, 0.5),
    "Conv3d": lambda: nn.Conv3d(4, 2, 1, (1, 2, 1), "same", groups=2),
}


@pytest.mark.parametrize("layout", ["burn", "pytorch", {"*": "pytorch", "part.1": "burn"}], ids=str)
@pytest.mark.parametrize("kind", LAYERS)
def test_built_in_layers_come_back(kind, layout, tmp_path):
    original = Holder([LAYERS[kind](), LAYERS[kind]()])
    model, text = loaded(original.save_file(tmp_path / "m.bpk", layout=layout))
    assert [type(layer).__name__ for layer in model.part] == [kind, kind]
    np.testing.assert_equal(model.state_dict(), original.state_dict())
    assert "Set n_heads" not in text


def test_a_stated_setting_that_the_scaffold_cannot_write_does_not_load(tmp_path):
    path = Holder([nn.MultiHeadAttention(4, 2, scale=3.0)]).save_file(tmp_path / "m.bpk")
    with pytest.raises(bg.LoadingError, match="score_scale: the module has None"):
        loaded(path)


@pytest.mark.parametrize("extension", ["mpk", "json.gz", "bpk", "safetensors"])
def test_ties_survive_and_clones_stay_apart(extension, tmp_path):
    first = nn.Linear(2, 3, bias=False)
    original = Holder([first, first, first.map(lambda weight: weight + 1)])
    path = original.save_file(tmp_path / f"m.{extension}")
    part = loaded(path)[0].part
    assert part[0].weight is part[1].weight is not part[2].weight


def test_a_copy_of_an_embedding_is_pointed_out(tmp_path):
    table = np.arange(6, dtype="float32").reshape(3, 2)
    shapes = {"embed.weight": table, "lm_head.weight": table, "fc.weight": table % 5}
    text = loaded(written(tmp_path, shapes))[1]
    assert re.findall(r"# (\w+) equals (\w+), so they were probably tied", text) == [
        ("lm_head", "embed")
    ]


@pytest.mark.parametrize("place", ["", "rnn."])
def test_a_stacked_lstm_becomes_a_stack(tmp_path, place):
    layers, arrays = [nn.BiLstm(2, 3), nn.BiLstm(6, 3)], {}
    for at, layer in enumerate(layers):
        stored = bg.record.load_tensors(layer.save_file(tmp_path / "one.bpk", layout="pytorch"))
        arrays |= {place + name.replace("_l0", f"_l{at}"): one for name, one in stored.items()}
    (stack,) = vars(loaded(written(tmp_path, arrays))[0]).values()
    assert isinstance(stack, nn.RecurrentStack)
    np.testing.assert_equal(
        [x.state_dict() for x in stack.layers], [x.state_dict() for x in layers]
    )


@pytest.mark.parametrize("depth", [1, 5])
def test_a_stack_keeps_the_order_of_axes_that_the_file_states(tmp_path, backend, depth):
    original = nn.RecurrentStack([nn.BiGru(4, 2) for _ in range(depth)], batch_first=False)
    model, _ = loaded(Holder(original).save_file(tmp_path / "m.bpk", layout="pytorch"))
    x = Tensor.random((3, 2, 4), "normal")
    assert_close(model.part(x)[0], original(x)[0].numpy())


def test_a_stack_with_another_activation_does_not_load_as_tanh(tmp_path):
    layers = [nn.Rnn(2, 2, hidden_activation=nn.Relu()) for _ in range(2)]
    path = Holder(nn.RecurrentStack(layers)).save_file(tmp_path / "m.bpk", layout="pytorch")
    with pytest.raises(bg.LoadingError, match="the module has Tanh, the file has Relu"):
        loaded(path)


@pytest.mark.parametrize("layout", ["burn", "pytorch"])
def test_a_file_that_states_no_layout_shows_it_by_its_biases(tmp_path, layout):
    original = Holder(nn.TransformerEncoderLayer(4, 6, 2))
    stored = bg.record.load_tensors(original.save_file(tmp_path / "m.bpk", layout=layout))
    save_file(stored, path := tmp_path / "bare.safetensors")
    model, text = loaded(path)
    np.testing.assert_equal(model.state_dict(), original.state_dict())
    assert f'layout="{layout}"' in text
    assert "# The layout is a guess" in text


def test_quantized_weights_load_as_they_are(tmp_path):
    original = Holder(nn.Linear(4, 4)).quantize_weights()
    model = loaded(original.save_file(tmp_path / "m.bpk"))[0]
    np.testing.assert_equal(model.state_dict(), original.state_dict())


def test_burns_enums_load(tmp_path):
    @bg.module
    class Net(bg.Module):
        layers: list[nn.Linear | nn.Relu]

    original = Net([nn.Linear(2, 3), nn.Relu(), nn.Linear(3, 1)])
    path = original.save_file(tmp_path / "m.mpk")
    assert_holds_every_value(loaded(path)[0], path)


def test_a_skipped_number_gets_the_layer_that_the_file_states(tmp_path):
    between = [nn.LeakyRelu(0.5), nn.MaxPool1d(2), nn.Dropout(0.1), nn.Gelu()]
    original = nn.Sequential(nn.Conv1d(1, 2, 1), *between, nn.Conv1d(2, 1, 1)).valid()
    model, _ = loaded(original.save_file(tmp_path / "m.bpk"))
    x = bg.Tensor.random((1, 1, 6), "normal")
    assert nn.Sequential(model.layers)(x).tolist() == original(x).tolist()


def test_names_stay_text(files, tmp_path):
    path = files["odd_keys"].rename(tmp_path / '"""\\\nraise SystemExit.safetensors')
    try:
        text = scaffold(str(path))
    finally:
        path.rename(files["odd_keys"])
    assert text.replace("\n", "").isprintable()
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(text)))
    assert '            r"\\bclass\\b": "class_",\n' in text


KEY = st.sampled_from(
    ["0", "1", "3", "a", "b", "weight", "bias", "if", "a-b", "", "value", "layers"]
)
SHAPE = st.lists(st.integers(1, 3), max_size=3).map(tuple)


@pytest.mark.slow
@given(st.dictionaries(st.lists(KEY, min_size=1, max_size=4).map(".".join), SHAPE, min_size=1))
def test_any_names_and_shapes_load(tmp_path, shapes):
    path = written(tmp_path, shapes)
    assert_holds_every_value(loaded(path)[0], path)


def test_the_command_prints_or_writes_and_spares_your_work(run, files, tmp_path):
    printed = run("scaffold", files["resnet"]).out
    for _ in range(2):
        run("scaffold", files["resnet"], "-o", "model.py")
    assert (tmp_path / "model.py").read_text() == printed
    assert (
        "model.py: the file exists"
        in run("scaffold", files["gpt2"], "-o", "model.py", status=2).err
    )
    assert (tmp_path / "model.py").read_text() == printed


def test_a_key_picks_the_weights_of_a_training_run(tmp_path):
    weights = {"fc": {"weight": tensor(np.arange(6).reshape(2, 3))}}
    (path := tmp_path / "run.pt").write_bytes(
        zip_file({"net": weights, "step": tensor(3, "int64")})
    )
    assert list(scaffolded(path, "net").load(path).state_dict()) == ["fc.weight"]


def test_bad_input_is_named_and_nothing_is_written(run, tmp_path):
    layer, adam = nn.Linear(2, 2), optim.Adam(0.1)
    layer.update_params(
        optim.GradientsParams.from_grads(layer.weight.sum().backward(), layer), adam
    )
    bg.save_checkpoint("run.ckpt", model=layer)
    (tmp_path / "page.safetensors").write_text("<html>")
    causes = {
        layer.save_file("m.bin"): "stores no names",
        adam.save_file("adam.mpk"): "optimizer's state",
        "run.ckpt": "convert --key",
        "page.safetensors": "HTML",
        "absent.pt": "no such file",
        written(tmp_path, {}, "empty"): "no weights",
        written(tmp_path, {"a." * 500: (1,)}, "deep"): "levels of nesting",
    }
    for path, cause in causes.items():
        assert re.search(f"{path}.*{cause}", run("scaffold", path, "-o", "m.py", status=2).err)
    assert not (tmp_path / "m.py").exists()


def test_volumes_and_recurrences_are_recognised(tmp_path):
    def recurrent(gates, *suffixes):
        sizes = {"ih": (gates * 4, 3), "hh": (gates * 4, 4)}
        return {f"weight_{kind}_l0{end}": sizes[kind] for kind in sizes for end in suffixes}

    shapes = {"cube.weight": (2, 1, 3, 3, 3), "deconv.weight": (2, 5, 3), "deconv.bias": (5,)}
    shapes |= under("plain", recurrent(1, "")) | under("both", recurrent(1, "", "_reverse"))
    path = written(tmp_path, shapes | under("gated", recurrent(3, "", "_reverse")))
    found = {name: type(each) for name, each in bg.named_modules(scaffolded(path).load(path))}
    layers = [found[name] for name in ("cube", "deconv", "plain", "both", "gated")]
    assert layers == [nn.Conv3d, nn.ConvTranspose1d, nn.Rnn, nn.BiRnn, nn.BiGru]


@pytest.mark.parametrize(
    ("name", "weight", "bias", "doubt"),
    [
        ("layer_norm", (8,), (8,), "Or a GroupNorm."),
        ("ln", (8,), (8,), "Or a GroupNorm."),
        ("rms_norm", (8,), None, "Or a LayerNorm without a bias."),
        ("conv", (4, 4, 3), (4,), "Or a transposed one."),
        ("conv", (4, 2, 3), None, "Or a transposed one."),
        ("conv", (4, 2, 3), (4,), None),
    ],
)
def test_a_doubt_is_marked_whatever_the_name(tmp_path, name, weight, bias, doubt):
    shapes = {f"{name}.weight": weight} | ({f"{name}.bias": bias} if bias else {})
    arrays = {key: np.ones(shape, "float32") for key, shape in shapes.items()}
    assert re.findall(r"Or a [\w ]+\.", loaded(written(tmp_path, arrays))[1]) == [doubt] * bool(
        doubt
    )
