"""Files that released versions wrote must keep opening. Never write them again: add a folder.

burngen adds these keys to a file's metadata, all as text:

    producer, version        "burngen" and its version, in .bpk and .safetensors
    burngen.layout           "pytorch", as JSON, in a file that is not in Burn's layout
    burngen.layout_guessed   "true", if `convert` had to guess the source's layout
    burngen.adapters_turned  "true": adapters are transposed. Without it they are in Burn's layout
    burngen.burn_names       In a mixed file, the tensors that are in Burn's layout
    burngen.settings         JSON: {name: {class: {field: value}}}. The name is that of the layer's
                             first tensor, or else its path and a dot. The class Sequential lists
                             the layers without tensors at the `start`, `before` the tensor's layer,
                             or at the `end`. A number follows those words for an outer Sequential
    burngen.ids              In .safetensors, the id of each tensor
    burngen.part_ids         The ids of the parts of fused tensors
    burngen.steps            The position of an optimizer's schedule, where its state does not imply
                             it. Bincode has it after `settings`
    burngen.assigned         JSON: the settings that were assigned to an optimizer. A checkpoint has
                             that text as the bytes of the tensor `item.assigned`
    burngen.config           JSON: `config`, its values, and `class`, its name. So in a checkpoint
    burngen.checkpoint       JSON: `version` (1), `random` and `items`, in a burnpack whose tensors
                             are named `item.path`. A state dict has its metadata as `notes`, and
                             its arrays of `unknown` layout by name
    burngen.checksum         "crc32": a checkpoint's last four bytes, listed as the tensor `#crc32`,
                             are the little-endian CRC-32 of all the others

An optimizer's state for a half-precision parameter also has `_master`, its value in float32.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Param, RunningState, Tensor, field, module, nn, optim
from burngen.tensor.random import get_state
from tests.record.models import FORMATS, assert_same_arrays

V1 = Path(__file__).parents[1] / "stored" / "v1"
LATER_BURNS = V1.with_name("later_burns")
LOW_BITS = V1.with_name("low_bits1")
SETTINGS = V1.with_name("settings1")


@module
class Kept(Module):
    layers: list[nn.Linear | nn.Relu]
    attention: nn.MultiHeadAttention
    tied: Param
    mean: RunningState
    extras: dict[str, Param]
    table: Tensor = field(persistent=True)
    absent: Param | None = None
    window: tuple[int, int] = (2, 2)


def receiver():
    linear = nn.Linear(2, 3, bias=False)
    extras = {"count": Param([0, 0]), "mask": Param([False, False])}
    half = Tensor([0, 0], dtype="float16")
    attention = nn.MultiHeadAttention(1, 1)
    return Kept([linear, nn.Relu()], attention, linear.weight, RunningState([0.0]), extras, half)


WEIGHT = np.float32([[127, -64, 1], [0, 3, -127]]) / 2
EXPECTED = {
    "layers.0.weight": WEIGHT,
    **{
        f"attention.{name}.{part}": np.full(shape, sign * 127 * 2.0**index, np.float32)
        for index, name in enumerate(["query", "key", "value", "output"])
        for part, shape, sign in [("weight", (1, 1), 1), ("bias", (1,), -1)]
    },
    "tied": WEIGHT,
    "mean": np.float32([0.25]),
    "extras.count": np.int32([7, -(2**31)]),
    "extras.mask": np.array([True, False]),
    "table": np.float16([1.5, 65504]),
}


def assert_whole(model):
    assert_same_arrays(model.state_dict(), EXPECTED)
    assert [param.id for _, param in model.named_params()] == list(range(1, 12))
    assert model.mean.id == 2**64 - 1
    assert model.tied is model.layers[0].weight


def assert_resumes(sgd):
    """One step with gradients of one was taken, on the tied weight alone."""
    record = sgd.into_record()
    assert record.steps == 1
    assert list(record.states) == [1]
    assert record.states[1]["velocity"].numpy().tolist() == [[1, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize(
    "name", [*(f"model.{f}" for f in FORMATS), "pytorch.safetensors", "mixed.safetensors"]
)
def test_a_model_opens_whole(name):
    assert_whole(receiver().load_file(V1 / name))


@pytest.mark.parametrize("name", ["int8.mpk", "int8.bpk"])
def test_a_quantized_model_opens_whole(name):
    model = receiver().load_file(V1 / name)
    assert_whole(model)
    assert model.tied._quantized.values.tolist() == [[127, -64, 1], [0, 3, -127]]


@pytest.mark.parametrize("format", ["mpk", "bin", "bpk"])
def test_an_optimizer_opens_whole(format):
    sgd = optim.Sgd(lambda step: 0.1, momentum=0.9)
    sgd.load_file(V1 / f"optimizer.{format}")
    assert_resumes(sgd)


def test_a_checkpoint_opens_whole(backend):
    sgd = optim.Sgd(0.1, momentum=0.9)
    items = bg.load_checkpoint(V1 / "run.ckpt", model=receiver(), optimizer=sgd)
    assert get_state() == (11, 5)
    assert_whole(items.pop("model"))
    assert_resumes(items.pop("optimizer"))
    assert items.pop("noise").numpy().tolist() == [0.5]
    assert items.pop("order").tolist() == [2, 0, 1]
    assert items == {"step": 1, "best": {"loss": np.float32(0.5), 3: ("é", None, [True])}}


def test_a_checkpoints_parameters_and_named_tuples_open_whole(backend):
    items = bg.load_checkpoint(V1 / "values.ckpt")
    heat, state = items["heat"], items["state"]
    assert (heat.id, heat.tolist(), heat.is_require_grad) == (12, [2], True)
    assert (state.count, state.fixed.id, state.fixed.is_require_grad) == (3, 13, False)


@pytest.mark.parametrize("version", ["0.19", "0.20", "0.21"])
@pytest.mark.parametrize("format", ["mpk", "bin"])
def test_a_quantized_record_for_a_later_burn_opens_whole(version, format):
    model = receiver().load_file(LATER_BURNS / f"int8-{version}.{format}")
    assert_whole(model)
    assert model.tied._quantized.values.tolist() == [[127, -64, 1], [0, 3, -127]]


# For each layer: the bits, the extents of a block, the integers, and each one's scale.
FORMS = [
    (4, (2, 1), [[7, -7] * 4, [-3, 1] * 4] * 2, [[0.5]] * 2 + [[2]] * 2),  # Packed in the file.
    (4, (), [[7, -1, 0], [-7, 2, 3], [4, 5, -6]], 0.25),  # Its rows do not fill Burn's words.
    (8, (2, 1), [[127, 5], [-64, -127]], [1, 0.125]),
    (8, (2, 1), [[127], [-1], [-127]], [[1], [1], [4]]),  # The last block is short.
]


@pytest.mark.parametrize("format", ["bpk", "mpk", "bin", "json", "ckpt", "pkl"])
def test_blocks_and_four_bits_open_whole(format):
    path = LOW_BITS / f"model.{format}"
    model = nn.Sequential(*(nn.Linear(*np.shape(form[2]), bias=False) for form in FORMS))
    if format == "pkl":
        model = pickle.loads(path.read_bytes())
    elif format == "ckpt":
        model = bg.load_checkpoint(path, model=model)["model"]
    else:
        model = model.load_file(path)
    for layer, (bits, block, integers, scales) in zip(model.layers, FORMS, strict=True):
        small = layer.weight._quantized
        assert (small.scheme.bits, small.scheme.block) == (bits, block)
        assert small.integers.tolist() == integers
        assert small.tolist() == np.multiply(integers, scales).tolist()


def test_an_optimizer_for_burn_0_22_opens_whole():
    sgd = optim.Sgd(lambda step: 0.1, momentum=0.9)
    sgd.load_file(LATER_BURNS / "optimizer.bpk")
    assert_resumes(sgd)


def test_a_converted_file_remembers_that_its_layout_was_guessed():
    with pytest.raises(bg.LoadingError, match="does not say which layout"):
        _ = nn.Linear(2, 2, bias=False).load_file(LATER_BURNS / "guessed.bpk")
    layer = nn.Linear(2, 2, bias=False).load_file(LATER_BURNS / "guessed.bpk", layout="pytorch")
    assert layer.weight.tolist() == [[1, 3], [2, 4]]


def strided(stride=2, slope=0.5):
    return nn.Sequential(nn.Conv1d(1, 1, 2, stride, bias=False), nn.LeakyRelu(slope))


def loaded(model, name):
    if name.endswith(".ckpt"):
        return bg.load_checkpoint(SETTINGS / name, model=model)["model"]
    if name.endswith(".pkl"):
        model.load_state_dict(pickle.loads((SETTINGS / name).read_bytes()))
        return model
    return model.load_file(SETTINGS / name)


@pytest.mark.parametrize(
    "name", ["net.bpk", "net.mpk", "net.json", "pytorch.safetensors", "run.ckpt", "tensors.pkl"]
)
def test_a_file_with_settings_opens_whole_and_still_checks_them(name):
    assert loaded(strided(), name)[0].weight.tolist() == [[[3, -4]]]
    both = r"layers\.0\.stride: .* has 1, .* has 2\n  layers\.1\.negative_slope: .* has 0\.5\n"
    with pytest.raises(bg.LoadingError, match=both):
        _ = loaded(strided(1, 0.1), name)


def test_a_sequence_and_a_dict_of_unknown_layout_are_still_checked():
    def build(*last):
        return nn.Sequential(nn.Identity(), nn.Linear(2, 2, bias=False), *last)

    folder = V1.with_name("settings2")
    assert build(nn.Relu()).load_file(folder / "net.bpk")[1].weight.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(bg.LoadingError, match=r"layers\.2: the module has no layer.* has Relu"):
        _ = build().load_file(folder / "net.bpk")
    pickled = pickle.loads((folder / "tensors.pkl").read_bytes())
    for state in (bg.read_checkpoint(folder / "run.ckpt")["best"], pickled):
        layer = nn.Linear(2, 2)
        with pytest.raises(bg.LoadingError, match="either way: weight"):
            layer.load_state_dict(state)
        layer.load_state_dict(state, layout="burn")
        assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1, 2], [3, 4]], [5, 6])


def test_a_checkpoint_keeps_a_dicts_layout_and_its_checksum(tmp_path):
    layer = nn.Linear(2, 2, bias=False)
    layer.load_state_dict(bg.read_checkpoint(SETTINGS / "run.ckpt")["best"])
    assert layer.weight.tolist() == [[1, 2], [3, 4]]
    data = (SETTINGS / "run.ckpt").read_bytes()
    (tmp_path / "damaged").write_bytes(data.replace(np.float32(-4).tobytes(), bytes(4)))
    with pytest.raises(bg.RecorderError, match="checksum"):
        bg.read_checkpoint(tmp_path / "damaged")
