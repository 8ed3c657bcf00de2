"""A file keeps the settings that change what a built-in layer computes, and a load checks them."""

import inspect
import json

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Tensor, module, nn, record
from burngen.cli import main
from burngen.nn import functional as F
from burngen.nn.lora import LoraAdapter
from burngen.record.opening import open_record
from tests.record.models import NAMED, assert_same, recorder_for
from tests.record.test_foreign_files import foreign

SEQUENCE, IMAGE, VOLUME = (2, 4, 4), (2, 4, 6, 6), (1, 4, 5, 5, 5)
SHAPES = {1: (2, 4, 6), 2: IMAGE, 3: VOLUME}
ATTENTION = {"min_float": -1.0, "quiet_softmax": True}


def adapted(alpha=2):
    return nn.apply_lora(nn.Linear(4, 4), "*", rank=2, alpha=alpha)


def conv(kind, axes, **others):
    """`groups` also changes a weight's shape, so it has a test of its own."""
    changes = {"stride": 2, "padding": 1, "dilation": 2, **others}
    return lambda **given: kind(4, 4, 2, **{"stride": 3, **given}), SHAPES[axes], changes


def case(kind, *sizes, shape=SEQUENCE, usual=(), **changes):
    return lambda **given: kind(*sizes, **dict(usual, **given)), shape, changes


# For each layer: how to build it, its input's shape, and another value for each setting.
KEPT = {
    "LeakyRelu": case(nn.LeakyRelu, negative_slope=0.5),
    "Elu": case(nn.Elu, alpha=2.0),
    "Gelu": case(nn.Gelu, approximate=True),
    "HardSigmoid": case(nn.HardSigmoid, alpha=1 / 6, beta=0.1),
    "Hardtanh": case(nn.Hardtanh, min_val=-0.1, max_val=0.1),
    "Softplus": case(nn.Softplus, beta=2.0),
    "Softmax": case(nn.Softmax, axis=1),
    "LogSoftmax": case(nn.LogSoftmax, axis=1),
    "GLU": case(nn.GLU, dim=1),
    "Flatten": case(nn.Flatten, start=0, end=1),
    "LoraAdapter": (adapted, SEQUENCE, {"alpha": 16}),
    "MultiHeadAttention": case(
        nn.MultiHeadAttention, 4, usual={"n_heads": 2}, n_heads=4, scale=3.0, **ATTENTION
    ),
    "CrossAttention": (
        lambda n_heads=2, **given: nn.CrossAttention(4, 4, n_heads, n_heads, 4 // n_heads, **given),
        SEQUENCE,
        {"n_heads": 4, **ATTENTION},
    ),
    **{f"Conv{n}d": conv(getattr(nn, f"Conv{n}d"), n) for n in (1, 2, 3)},
    **{
        f"ConvTranspose{n}d": conv(getattr(nn, f"ConvTranspose{n}d"), n, padding_out=1)
        for n in (1, 2, 3)
    },
    **{
        f"Interpolate{n}d": case(
            getattr(nn, f"Interpolate{n}d"),
            shape=SHAPES[n],
            usual={"output_size": 9, "mode": "linear"},
            output_size=8,
            mode="nearest",
            align_corners=False,
        )
        for n in (1, 2)
    },
    **{
        f"{kind}Pool{n}d": case(
            getattr(nn, f"{kind}Pool{n}d"),
            shape=SHAPES[n],
            usual={"kernel_size": 3, "stride": 2, "padding": 1},
            **{"kernel_size": 2, "stride": 1, "padding": 0, "ceil_mode": True, **own},
        )
        for kind, own in [("Max", {"dilation": 2}), ("Avg", {"count_include_pad": False})]
        for n in (1, 2)
    },
    **{
        f"AdaptiveAvgPool{n}d": case(
            getattr(nn, f"AdaptiveAvgPool{n}d"),
            shape=SHAPES[n],
            usual={"output_size": 2},
            output_size=3,
        )
        for n in (1, 2)
    },
    **{
        name: case(getattr(nn, name), 4, epsilon=0.5)
        for name in ("LayerNorm", "RmsNorm", "InstanceNorm", "BatchNorm")
    },
    "GroupNorm": case(
        nn.GroupNorm, usual={"num_groups": 2, "num_channels": 4}, num_groups=1, epsilon=0.5
    ),
    "LocalResponseNorm": case(
        nn.LocalResponseNorm, usual={"size": 2, "alpha": 1.0}, size=3, alpha=2.0, beta=1.0, k=2.0
    ),
    "PixelShuffle": case(
        nn.PixelShuffle, shape=IMAGE, usual={"upscale_factor": 2}, upscale_factor=1
    ),
    "PixelUnshuffle": case(
        nn.PixelUnshuffle, shape=IMAGE, usual={"downscale_factor": 2}, downscale_factor=3
    ),
    "Unfold4d": case(
        nn.Unfold4d,
        shape=IMAGE,
        usual={"kernel_size": 2},
        kernel_size=3,
        stride=2,
        padding=1,
        dilation=2,
    ),
    "Fold4d": case(
        nn.Fold4d,
        usual={"output_size": 6, "kernel_size": 2, "stride": 3},
        output_size=5,
        kernel_size=1,
        stride=4,
        dilation=2,
    ),
    "PositionalEncoding": case(nn.PositionalEncoding, 4, 8, max_timescale=10),
    "RotaryEncoding": case(nn.RotaryEncoding, 8, 4, theta=10, start_offset=1, halves=True),
    "Gru": case(nn.Gru, 4, 4, reset_after=False),
    "BiGru": case(nn.BiGru, 4, 4, batch_first=False),
    "Rnn": case(
        nn.Rnn, 4, 4, batch_first=False, reverse=True, clip=0.1, hidden_activation=nn.Relu()
    ),
    "BiRnn": case(nn.BiRnn, 4, 4, batch_first=False),
    "RecurrentStack": case(
        lambda **given: nn.RecurrentStack([nn.Gru(4, 4)], **given), batch_first=False
    ),
    "PositionWiseFeedForward": case(nn.PositionWiseFeedForward, 4, 4, activation=F.relu),
    "TransformerEncoderLayer": case(
        nn.TransformerEncoderLayer, 4, 4, 2, norm_first=True, activation=nn.Relu(), epsilon=0.5
    ),
    "TransformerDecoderLayer": case(nn.TransformerDecoderLayer, 4, 4, 2, norm_first=True),
    "TransformerEncoder": case(nn.TransformerEncoder, 4, 4, 2, 1, norm_first=True),
    "TransformerDecoder": case(nn.TransformerDecoder, 4, 4, 2, 1, quiet_softmax=True),
}
KEPT["RotaryEncoding scaled"] = case(nn.RotaryEncoding, 8, 4, scale_frequencies=lambda f: f / 2)
KEPT["Fold4d padded"] = case(
    nn.Fold4d, usual={"output_size": 8, "kernel_size": 2, "stride": 5}, padding=1
)

# The constants that are kept under another name than the argument's, or tested on their own.
ALSO_KEPT = {
    "LoraAdapter": "scale",
    "MultiHeadAttention": "score_scale",
    "CrossAttention": "scale",
    "Fold4d": "padding",
    "RotaryEncoding": "scaled_frequencies",
    "WeightNorm": "axis",
    **{f"Interpolate{n}d": "scale_factor" for n in (1, 2)},
    **{f"Conv{kind}{n}d": "groups" for kind in ("", "Transpose") for n in (1, 2, 3)},
}
STACK = "d_model d_ff n_heads n_layers dropout norm_first quiet_softmax"
# These act in training, bound the input, follow from shapes, or repeat an inner layer's.
NOT_KEPT = {
    "Dropout": "prob",
    "BatchNorm": "momentum",
    "Embedding": "padding_idx",
    "PRelu": "alpha_value",
    "AttentionCache": "capacity follows_keys",
    "PositionalEncoding": "max_sequence_size",
    "MultiHeadAttention": "d_model d_k n_heads_kv kdim vdim",
    "CrossAttention": "n_heads_kv d_head",
    **{f"Conv{n}d": "kernel_size" for n in (1, 2, 3)},
    **{f"ConvTranspose{n}d": "kernel_size channels" for n in (1, 2, 3)},
    **dict.fromkeys(["GroupNorm", "InstanceNorm"], "num_channels affine"),
    **dict.fromkeys(["Lstm", "BiLstm", "Gru", "BiGru", "Rnn", "BiRnn"], "d_hidden"),
    **dict.fromkeys(["TransformerEncoder", "TransformerDecoder"], STACK),
}
LAYERS = {
    name: kind
    for name, kind in {**vars(nn), "LoraAdapter": LoraAdapter}.items()
    if isinstance(kind, type) and issubclass(kind, Module)
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stated(path):
    with open_record(path) as contents:
        return json.loads(contents.metadata.get("burngen.settings", "{}"))


def problems(load, *arguments, **options):
    with pytest.raises(bg.LoadingError) as caught:
        load(*arguments, **options)
    return [line[2:] for line in str(caught.value).splitlines() if line.startswith("  ")]


def test_a_loss_scaler_states_nothing():
    assert stated(bg.optim.LossScaler(growth_interval=7).save_file("scaler.bpk")) == {}


@pytest.mark.parametrize("name", LAYERS)
def test_no_setting_is_left_unclassified(name):
    constants = set(LAYERS[name].__burngen__.constants)
    not_kept = set(NOT_KEPT.get(name, "").split())
    tested = set(KEPT[name][2] if name in KEPT else ()) | set(ALSO_KEPT.get(name, "").split())
    assert not_kept <= constants <= tested | not_kept
    if name in KEPT and not name.endswith(("Encoder", "Decoder")):
        first, *_ = stated(KEPT[name][0]().save_file("m.bpk")).values()
        assert constants & first[name].keys() == constants - not_kept


def computed(layer, x):
    mask = Tensor([[False, False, True, True]] * 2)
    if isinstance(layer, nn.MultiHeadAttention):
        return layer.valid()(x, mask_pad=mask).numpy()
    if isinstance(layer, nn.CrossAttention):
        return layer.valid()(x, x, mask).numpy()
    y = layer.valid()(*[x] * (1 + ("Decoder" in type(layer).__name__)))
    return (y[0] if isinstance(y, tuple) else y).numpy()


@pytest.mark.parametrize(("name", "setting"), [(n, key) for n in KEPT for key in KEPT[n][2]])
def test_a_setting_that_changes_the_result_is_refused_until_it_is_ignored(name, setting):
    build, shape, changes = KEPT[name]
    bg.seed(0)
    saved, x = build(**{setting: changes[setting]}), Tensor.random(shape, "normal")
    saved = saved.map(lambda weight: weight + 0.25)
    path = saved.save_file("m.bpk")
    expected = computed(saved, x)
    same = build(**{setting: changes[setting]}).load_file(path)
    np.testing.assert_array_equal(computed(same, x), expected)

    assert all("the file has" in line for line in problems(build().load_file, path))
    other = build().load_file(path, ignore="*")
    assert_same(other, saved)
    assert not np.array_equal(computed(other, x), expected)


def test_groups_and_a_scale_factor_are_kept():
    path = nn.Conv2d(4, 4, 1, groups=2).save_file("m.bpk")
    assert problems(nn.Conv2d(2, 4, 1).load_file, path) == [
        "groups: the module has 1, the file has 2"
    ]
    path = nn.Interpolate1d(scale_factor=2).save_file("n.bpk")
    assert problems(nn.Interpolate1d(scale_factor=3).load_file, path) == [
        "scale_factor: the module has 3.0, the file has 2.0"
    ]


@pytest.mark.parametrize(
    ("build", "one", "other"),
    [
        (nn.Dropout, 0.1, 0.5),
        (lambda p: nn.TransformerEncoder(4, 4, 2, 1, dropout=p), 0.1, 0.5),
        (lambda momentum: nn.BatchNorm(4, momentum=momentum), 0.1, 0.5),
        (lambda alpha: nn.PRelu(alpha=alpha), 0.1, 0.5),
        (lambda length: nn.PositionalEncoding(4, length), 4, 64),
        (lambda length: nn.RotaryEncoding(length, 4), 4, 64),
        (lambda last: nn.Sequential(nn.Linear(4, 4), last), nn.Dropout(0.1), nn.Identity()),
        (lambda gelu: nn.PositionWiseFeedForward(4, 4, activation=gelu), F.gelu, None),
        (lambda scale: nn.MultiHeadAttention(4, 1, scale=scale), None, 0.5),
        (lambda slope: nn.LeakyRelu(slope), np.float32(0.5), 0.5),
    ],
)
def test_what_changes_nothing_in_inference_may_differ(backend, build, one, other):
    saved, x = build(one), Tensor.random(SEQUENCE, "normal")
    loaded = build(other).load_file(saved.save_file("m"))
    np.testing.assert_array_equal(computed(loaded, x), computed(saved, x))


@module
class Net(Module):
    conv: nn.Conv1d
    pool: nn.MaxPool1d
    block: nn.TransformerEncoderLayer | nn.Linear
    head: nn.Linear
    own: int = 0


def net(stride=1, window=2, heads=2, norm_first=False, own=0):
    block = nn.TransformerEncoderLayer(4, 4, heads, norm_first=norm_first)
    return Net(nn.Conv1d(4, 4, 1, stride), nn.MaxPool1d(window, 1), block, nn.Linear(4, 1), own)


def changed():
    return net(stride=2, window=3, heads=4, norm_first=True, own=1)


ALL = [
    "conv.stride: the module has 2, the file has 1",
    "pool.kernel_size: the module has 3, the file has 2",
    "block.norm_first: the module has True, the file has False",
    "block.mha.n_heads: the module has 4, the file has 2",
]


@pytest.mark.parametrize("layout", ["burn", "pytorch", {"*": "pytorch", "block": "burn"}], ids=str)
@pytest.mark.parametrize("format", NAMED)
def test_one_error_lists_every_setting(backend, format, layout):
    model = net()
    path = model.save_file(f"m.{format}", layout=layout)
    assert problems(changed().load_file, path) == ALL
    assert problems(changed().load_record, recorder_for(path).load(path)) == ALL
    assert problems(changed().load_file, path, ignore=["*.stride", "block"]) == ALL[1:2]
    assert_same(net(own=1).load_file(path), model)


def test_the_error_names_the_repair_which_works_at_the_root_too(backend):
    saved = nn.Conv2d(1, 1, 1, stride=2)
    with pytest.raises(bg.LoadingError, match=r'\(1, 1\), the file has \(2, 2\)\n.*ignore="\*.str'):
        _ = nn.Conv2d(1, 1, 1).load_file(path := saved.save_file("m"))
    for glob in ("*.stride", "stride"):
        loaded = nn.Conv2d(1, 1, 1).load_file(path, ignore=glob)
        assert (loaded.stride, loaded.weight.item()) == ((1, 1), saved.weight.item())
    with pytest.warns(bg.BurngenWarning, match="stride: the module has"):
        assert_same(nn.Conv2d(1, 1, 1).load_file(path, strict=False), saved)


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        ("conv.weight", ALL[:1]),
        ("block.mha", ALL[2:]),
        ("block.mha.output.bias", ALL[2:]),
        ("conv.bias", ALL[:1]),
        ("*.weight", [ALL[0], *ALL[2:]]),
        ("block", ALL[2:]),
        (["head", "c*"], ALL[:1]),
    ],
)
def test_a_part_is_asked_only_for_its_own_settings(only, expected):
    assert problems(changed().load_file, net().save_file("m.bpk"), only=only) == expected
    part = net().save_file("part.bpk", only=only)
    assert problems(changed().load_file, part, only=only) == expected
    assert "pool." in stated("m.bpk").keys() - stated(part).keys()


def test_adapters_alone_keep_their_scale(backend):
    def tuned(alpha):
        return nn.apply_lora(net(), "head", rank=2, alpha=alpha)

    path = tuned(16).save_file("m.safetensors", only="*.lora")
    assert problems(tuned(None).load_file, path, only="*.lora") == [
        "head.weight.lora.scale: the module has 1.0, the file has 8.0"
    ]


@pytest.mark.parametrize("layout", ["burn", "pytorch"])
@pytest.mark.parametrize("format", ["mpk", "safetensors"])
def test_settings_follow_renamed_tensors(format, layout):
    there = {r"^conv\.(weight|bias)$": r"stem_\1", "^": "model."}
    back = {r"^model\.": "", r"^stem_": "conv."}
    path = net().save_file(f"m.{format}", layout=layout, rename=there)
    assert problems(changed().load_file, path, rename=back) == ALL


def test_settings_follow_a_renumbered_list():
    first, second = nn.Conv1d(1, 1, 1, stride=2), nn.Conv1d(1, 1, 1, stride=3)
    saved = nn.Sequential(first, nn.Dropout(0.5), nn.MaxPool1d(2), second)
    path = saved.save_file("m.safetensors", layout="pytorch")
    assert_same(nn.Sequential(first, nn.MaxPool1d(2), second).load_file(path)[2], second)
    other = nn.Sequential(first, nn.MaxPool1d(3, 2), first.clone(new_ids=True))
    assert problems(other.load_file, path) == [
        "layers.1.kernel_size: the module has 3, the file has 2",
        "layers.2.stride: the module has 2, the file has 3",
    ]


def test_layers_that_share_a_weight_keep_their_own_settings():
    def pair(*dilations):
        layers = [nn.Conv1d(1, 1, 2, dilation=dilation, bias=False) for dilation in dilations]
        layers[1].weight = layers[0].weight
        return nn.Sequential(layers)

    assert problems(pair(1, 1).load_file, pair(1, 2).save_file("m")) == [
        "layers.1.dilation: the module has 1, the file has 2"
    ]


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (nn.Relu, nn.Tanh),
        (lambda: nn.MaxPool2d(2), lambda: nn.AvgPool2d(2)),
        (lambda: nn.LayerNorm(2), lambda: nn.GroupNorm(1, 2)),
        (lambda: nn.Conv1d(2, 2, 1), lambda: nn.ConvTranspose1d(2, 2, 1)),
    ],
)
def test_another_layer_in_the_same_place_is_refused(saved, other):
    saved, other = nn.Sequential(saved()), nn.Sequential(other())
    ours, theirs = type(other[0]).__name__, type(saved[0]).__name__
    path = saved.save_file("m")
    assert problems(other.load_file, path) == [
        f"layers.0: the module has {ours}, the file has {theirs}"
    ]
    assert_same(other.load_file(path, ignore="layers.0"), saved)


def test_an_activation_of_the_users_is_no_built_in_one():
    def block(activation=None):
        return nn.PositionWiseFeedForward(2, 2, activation=activation)

    path = block(lambda x: x * x).save_file("m")
    assert problems(block().load_file, path) == ["gelu: the module has gelu, the file has custom"]
    assert len(problems(block(nn.Relu()).load_file, block().save_file("m"))) == 1


def test_a_subclass_is_its_layer_and_a_namesake_is_not():
    @module
    class Wide(nn.Conv1d):
        pass

    @module
    class Softmax(Module):
        axis: int

    path = nn.Sequential(Wide(1, 1, 1, stride=2), Softmax(0)).save_file("m")
    assert problems(nn.Sequential(nn.Conv1d(1, 1, 1), Softmax(1)).load_file, path) == [
        "layers.0.stride: the module has 1, the file has 2"
    ]


def test_a_file_that_states_nothing_is_asked_for_nothing():
    model = net()
    assert_same(changed().load_file(foreign(model.state_dict()), layout="burn"), model)
    assert_same(changed().load_file(model.save_file("m.bin")), model)
    (other := changed()).load_state_dict({k: x + 0 for k, x in model.state_dict().items()})
    assert_same(other, model)


def test_a_part_of_a_record_and_loaded_tensors_keep_them():
    read = record.BurnpackFileRecorder().load(path := net().save_file("m.bpk"))
    assert problems(changed().conv.load_record, read.conv) == [ALL[0].removeprefix("conv.")]
    assert problems(changed().pool.load_record, read.pool) == [ALL[1].removeprefix("pool.")]
    found = problems(changed().load_state_dict, record.load_tensors(path))
    assert found == [line.replace("file", "dict") for line in ALL]


def test_a_checkpoint_keeps_them_for_each_module(backend):
    model = net()
    path = bg.save_checkpoint("run.ckpt", model=model, teacher=changed())
    assert problems(bg.load_checkpoint, path, model=changed(), teacher=changed()) == ALL
    ignore = ["*.stride", "model.pool", "block"]
    assert_same(bg.load_checkpoint(path, model=changed(), ignore=ignore)["model"], model)
    assert main(["convert", "run.ckpt", "m.safetensors", "--key", "model"]) == 0
    assert main(["convert", "m.safetensors", "m.mpk"]) == 0
    assert problems(changed().load_file, "m.mpk") == ALL


def test_an_item_may_be_named_ignore():
    path = bg.save_checkpoint("run.ckpt", ignore=(model := net()))
    assert_same(bg.load_checkpoint(path, ignore=net())["ignore"], model)


@pytest.mark.parametrize("value", [[1, 2], 3, {"a": 1}, ["*"], "text", None])
def test_a_value_may_be_named_ignore(backend, value):
    path = bg.save_checkpoint("run.ckpt", model=net(), ignore=value)
    assert bg.load_checkpoint(path, model=net(), ignore=value)["ignore"] == value
    path = bg.save_checkpoint("run.ckpt", ignore=Tensor([1.0]))
    assert bg.load_checkpoint(path, ignore=Tensor([0], dtype="float16"))["ignore"].dtype == "f2"


def test_heads_are_compared_beside_added_adapters(backend):
    path = nn.MultiHeadAttention(4, 2).save_file("m.bpk")
    with pytest.warns(bg.BurngenWarning, match="n_heads: the module has 4, the file has 2"):
        _ = nn.apply_lora(nn.MultiHeadAttention(4, 4), "query", 2).load_file(path, strict=False)


@pytest.mark.parametrize(
    ("build", "amounts", "shape", "is_same"),
    [
        (lambda x: nn.Conv2d(4, 1, 3, padding=x), 1, IMAGE, True),
        (lambda x: nn.Conv2d(4, 1, (2, 3), 1, x, (1, 2)), ((0, 1), 2), IMAGE, True),
        (lambda x: nn.Conv2d(4, 1, 1, 2, x), 0, IMAGE, True),
        (lambda x: nn.Conv1d(4, 1, 3, padding=x), 1, SEQUENCE, True),
        (lambda x: nn.Conv1d(4, 1, 4, padding=x), (1, 2), SEQUENCE, True),
        (lambda x: nn.AvgPool2d(3, 1, x), 1, IMAGE, True),
        (lambda x: nn.Conv1d(4, 1, 4, padding=x), (2, 1), SEQUENCE, False),
        (lambda x: nn.Conv2d(4, 1, 3, 2, x), 1, IMAGE, False),
        (lambda x: nn.Conv2d(4, 1, 3, padding=x), 0, IMAGE, False),
    ],
)
def test_same_padding_is_the_numbers_that_compute_the_same(backend, build, amounts, shape, is_same):
    x = Tensor.random(shape, "normal")
    for one, other in [("same", amounts), (amounts, "same")]:
        path = (saved := build(one)).save_file("m.bpk")
        loaded = build(other).load_file(path, ignore=() if is_same else "padding")
        assert np.array_equal(computed(loaded, x), computed(saved, x)) == is_same
        assert is_same or len(problems(build(other).load_file, path)) == 1


@pytest.mark.parametrize("only", [None, "*.weight"])
def test_a_function_is_its_layer_with_the_default_settings(backend, only):
    def block(activation):
        return nn.PositionWiseFeedForward(2, 2, activation=activation)

    assert problems(block(nn.Gelu(True)).load_file, block(F.gelu).save_file("m"), only=only) == [
        "gelu.approximate: the module has True, the file has False"
    ]
    path = block(nn.LeakyRelu(0.5)).save_file("m")
    assert problems(block(F.leaky_relu).load_file, path, only=only) == [
        "gelu.negative_slope: the module has 0.01, the file has 0.5"
    ]


FUNCTIONS = {name.replace("_", ""): function for name, function in vars(F).items()}


def is_activation(name):
    """Whether the layer has a function, and that needs nothing but the input."""
    if name.lower() not in FUNCTIONS or name == "Dropout":
        return False
    _, *others = inspect.signature(FUNCTIONS[name.lower()]).parameters.values()
    return not LAYERS[name].__burngen__.holders and all(x.default is not x.empty for x in others)


@pytest.mark.parametrize("name", [*filter(is_activation, LAYERS)])
def test_each_activation_and_its_function_state_the_same(name):
    layer, function = (nn.Sequential(x) for x in (LAYERS[name](), FUNCTIONS[name.lower()]))
    assert stated(layer.save_file("a.bpk")) == stated(function.save_file("b.bpk")) != {}


@module
class Block(Module):
    inner: nn.Sequential

    def forward(self, x):
        return x + self.inner(x)


def chain(text):
    """A Sequential from letters. Brackets nest another, and braces put that in a Block."""
    kinds = {"R": nn.Relu, "S": nn.Sigmoid, "I": nn.Identity, "D": lambda: nn.Dropout(0.5)}
    kinds |= {
        "L": lambda: nn.Linear(4, 4),
        "r": lambda: F.relu,
        "?": lambda: lambda x: F.relu(x * 1),
    }
    stack = [[]]
    for letter in text:
        if letter in "[{":
            stack.append([])
        elif letter in "]}":
            inner = nn.Sequential(stack.pop())
            stack[-1].append(inner if letter == "]" else Block(inner))
        else:
            stack[-1].append(kinds[letter]())
    return nn.Sequential(stack[0])


@pytest.mark.parametrize("layout", ["burn", "pytorch"])
@pytest.mark.parametrize(
    "pair",
    ["LRL LIL", "LRL LDL", "LrL LIL", "L LS", "LD LDS", "RL IL", "[LR]L [L]L", "{LR} {L}R", "R I"],
)
def test_a_missing_or_added_activation_is_refused(backend, pair, layout):
    x = Tensor.random(SEQUENCE, "normal")
    for one, other in (pair.split(), pair.split()[::-1]):
        path = (saved := chain(one)).save_file("m.bpk", layout=layout)
        places = [line.partition(":")[0] for line in problems(chain(other).load_file, path)]
        loaded = chain(other).load_file(path, ignore=places)
        assert not np.array_equal(computed(loaded, x), computed(saved, x))


@pytest.mark.parametrize(
    "pair",
    ["LDL LIL", "LRDL LDRL", "LDS LS", "LRL LrL", "LRL L?L", "[LR]L [L]RL", "LRDSL LRSL", "D I"],
)
def test_sequences_that_compute_the_same_load(backend, pair):
    x = Tensor.random(SEQUENCE, "normal")
    for one, other in (pair.split(), pair.split()[::-1]):
        path = (saved := chain(one)).save_file("m.bpk", layout="pytorch")
        np.testing.assert_array_equal(computed(chain(other).load_file(path), x), computed(saved, x))


@pytest.mark.parametrize(
    ("other", "options"),
    [
        ("LRL", {"ignore": "layers.4"}),
        ("LRLII", {"ignore": "layers.[34]"}),
        ("LRLSL", {"only": "layers.[02]"}),
        ("LS", {"only": "layers.0"}),
    ],
)
def test_a_part_of_a_sequence_is_not_asked_for_what_follows(backend, other, options):
    path = (saved := chain("LRLRLS")).save_file("m.bpk")
    assert_same(chain(other).load_file(path, **options)[0], saved[0])


@pytest.mark.parametrize("steps", [1, [1], [{}], [{"Relu": 1}]], ids=str)
def test_a_sequence_that_makes_no_sense_is_not_compared(steps):
    settings = {"layers.0.gamma": {"Sequential": {"end": steps}}}
    notes = {"format": "jax", "burngen.settings": json.dumps(settings)}
    file = foreign({"layers.0.gamma": np.float32([2])}, notes)
    assert nn.Sequential(nn.RmsNorm(1), nn.Relu()).load_file(file)[0].gamma.item() == 2


def test_diff_notes_other_settings(capsys):
    model = net()
    other = changed().load_file(model.save_file("a.bpk"), ignore="*")
    assert main(["diff", "a.bpk", str(other.save_file("b.bpk"))]) == 0
    assert "differ in their layers' settings" in capsys.readouterr().out


@pytest.mark.parametrize("text", ["[]", '{"weight": {"Elu": 1}}', "{", "[" * 100_000], ids=len)
def test_settings_that_make_no_sense_are_refused(text):
    with pytest.raises(bg.RecorderError, match="settings make no sense"):
        record.load_tensors(foreign({"weight": np.ones(1, "f4")}, {"burngen.settings": text}))


def test_a_files_settings_stay_text():
    settings = {"gamma": {"RmsNorm": {"epsilon": "\x1b[2J\n"}}}
    notes = {"format": "jax", "burngen.settings": json.dumps(settings)}
    (line,) = problems(nn.RmsNorm(1).load_file, foreign({"gamma": np.ones(1, "f4")}, notes))
    assert (
        line.startswith("epsilon: the module has 1e-05, the file has \\x1b") and line.isprintable()
    )


def test_long_settings_show_where_they_differ(tmp_path):
    def rotary(last):
        return nn.RotaryEncoding(
            4, 64, scale_frequencies=lambda f: bg.concat([f[1:], f[:1] * last])
        )

    path = rotary(0.5).save_file(tmp_path / "m.bpk")
    with pytest.raises(bg.LoadingError, match=r"the module has 0\.25 at 31, the file has 0\.5\n"):
        _ = rotary(0.25).load_file(path)
