"""Files that other programs wrote: guessed layouts, dtypes that we lack, and awkward neighbours."""

import io
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import nn, record
from burngen.cli import main
from tests.record.models import assert_same, bag, mlp
from tests.record.test_bad_files import burnpack, entry, safetensors
from tests.record.torch_files import Call, Name, legacy_file, tensor, zip_file

SQUARE = np.float32([[1, 2], [3, 4]])
BY_BURN = {"format": "safetensors", "producer": "burn"}


def foreign(arrays, metadata=None):
    table, data = {"__metadata__": metadata}, b""
    for name, array in arrays.items():
        table[name] = entry(list(array.shape), len(data), len(data) + array.nbytes, "F32")
        data += array.tobytes()
    return safetensors(table, data)


def square():
    return nn.Linear(2, 2, bias=False)


@pytest.mark.parametrize("metadata", [None, {"format": "np"}, BY_BURN])
@pytest.mark.parametrize("strict", [True, False])
def test_a_guess_that_nothing_confirms_is_refused(backend, metadata, strict):
    file = foreign({"weight": SQUARE}, metadata)
    with pytest.raises(bg.LoadingError, match=r"either way: weight\. Pass layout="):
        _ = square().load_file(file, strict=strict)
    with pytest.raises(bg.LoadingError, match=r"either way: weight\. Pass layout="):
        square().load_state_dict(record.load_tensors(file), strict=strict)
    assert square().load_file(file, layout="burn").weight.tolist() == SQUARE.tolist()
    assert square().load_file(file, layout="pytorch").weight.tolist() == SQUARE.T.tolist()


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"format": "pt"}, SQUARE.T),
        (BY_BURN | {"format": "pt"}, SQUARE.T),
        ({"format": "flax"}, SQUARE),
        ({"format": "tf"}, SQUARE),
    ],
)
def test_the_format_in_the_metadata_is_honoured(metadata, expected):
    loaded = square().load_file(foreign({"weight": SQUARE}, metadata))
    assert loaded.weight.tolist() == expected.tolist()


@pytest.mark.parametrize(("layout", "metadata"), [("pytorch", None), ("burn", BY_BURN)])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Sequential(square(), nn.Linear(2, 3)),
        lambda: nn.Sequential(square(), nn.LayerNorm(2)),
        lambda: nn.Sequential(nn.Embedding(2, 2), nn.Linear(1, 1)),
    ],
    ids=["a shape", "a name", "no difference"],
)
def test_a_guess_is_quiet_where_it_cannot_be_wrong(layout, metadata, build, tmp_path):
    model = build()
    arrays = record.load_tensors(model.save_file(tmp_path / "m.bpk", layout=layout))
    assert_same(build().load_file(foreign(arrays, metadata)), model)


def test_burns_name_for_a_norm_does_not_confirm_pytorchs_layout():
    model = mlp(outputs=3)
    with pytest.raises(bg.LoadingError, match=r"body\.weight, head\.weight"):
        _ = mlp(outputs=3).load_file(foreign(model.state_dict()))


def test_a_gamma_outside_a_norm_does_not_confirm_burns_layout():
    @bg.module
    class Scaled(bg.Module):
        layer: nn.Linear
        gamma: bg.Param

    model = Scaled(square(), bg.Param([1.0]))
    with pytest.raises(bg.LoadingError, match=r"either way: layer\.weight"):
        _ = model.load_file(foreign(model.state_dict(), BY_BURN))


@pytest.mark.parametrize("metadata", [None, BY_BURN])
def test_globs_do_not_leave_the_rest_to_a_guess(metadata):
    model = nn.Sequential(square(), square(), square())
    file = foreign({f"layers.{at}.weight": SQUARE for at in range(3)}, metadata)
    with pytest.raises(bg.BurngenError, match=r"does not say how layers\.2\.weight lies"):
        _ = model.load_file(file, layout={"layers.0": "burn", "layers.1": "pytorch"})


@pytest.mark.parametrize(
    "given", [str, Path.read_bytes, lambda path: io.BytesIO(path.read_bytes())]
)
def test_burns_tensor_of_one_element_fills_a_scalar(backend, given, tmp_path):
    path = bag(heat=np.float32([3])).save_file(tmp_path / "m.bpk").rename(tmp_path / "weights")
    loaded = bag(heat=np.float32(0)).load_file(given(path)).params["heat"]
    assert (loaded.shape, loaded.item()) == ((), 3)
    other = bag(heat=np.float32([3])).save_file(tmp_path / "m.mpk").rename(tmp_path / "mpk.bpk")
    with pytest.raises(bg.LoadingError, match=r"shape \(\), the file has \(1,\)"):
        _ = bag(heat=np.float32(0)).load_file(given(other))


@pytest.mark.parametrize(
    ("metadata", "format"),
    [(None, "safetensors"), *((BY_BURN, format) for format in ("safetensors", "bpk", "mpk"))],
)
def test_converting_does_not_make_a_guess_certain(metadata, format, tmp_path):
    source, target = tmp_path / "theirs.safetensors", tmp_path / f"ours.{format}"
    source.write_bytes(foreign({"weight": SQUARE}, metadata))
    assert main(["convert", str(source), str(target)]) == 0
    with pytest.raises(bg.LoadingError, match="does not say which layout"):
        _ = square().load_file(target)


def test_what_may_be_in_pytorchs_layout_is_not_converted_for_burn(tmp_path, capsys):
    (source := tmp_path / "theirs.safetensors").write_bytes(foreign({"weight": SQUARE}))
    assert main(["convert", str(source), str(tmp_path / "ours.bpk")]) == 2
    assert "may be in PyTorch's layout" in " ".join(capsys.readouterr().err.split())


ONE = struct.pack("<f", 7)
NARROW = {"QFloat": {"value": "E2M1", "store": {"PackedNative": 0}, "mode": "Symmetric"}}


def beside_a_weight(make, dtype, count):
    table = {"weight": entry([1, 1], 0, 4, "F32"), "bias": entry([count], 4, 7, dtype)}
    return make(table if make is safetensors else {"tensors": table}, ONE + bytes(3))


def beside_in_pytorch(write, other):
    return write({"weight": tensor([[7]]), "bias": other})


LACKING = {
    "F8_E8M0": beside_a_weight(safetensors, "F8_E8M0", 3),
    "F6_E2M3": beside_a_weight(safetensors, "F6_E2M3", 4),
    "F128": beside_a_weight(burnpack, "F128", 1),
    "E2M1": beside_a_weight(burnpack, NARROW, 1),
    "to_dense": beside_in_pytorch(zip_file, Call("torch._utils._rebuild_sparse_tensor", 1)),
    "dequantize": beside_in_pytorch(
        legacy_file, Call("torch._utils._rebuild_qtensor", tensor([1]))
    ),
    "its float": beside_in_pytorch(
        zip_file, Call("torch._utils._rebuild_tensor_v3", Name("torch.float4_e2m1fn_x2"))
    ),
}


@pytest.mark.parametrize("words", LACKING)
def test_a_tensor_that_cannot_be_read_blocks_only_itself(words, tmp_path, capsys):
    file = LACKING[words]
    assert nn.Linear(1, 1, bias=False).load_file(file, ignore="bias").weight.item() == 7
    assert nn.Linear(1, 1).load_file(file, only="weight").weight.item() == 7
    with pytest.raises(bg.LoadingError, match=f"bias: the tensor in the file .*{words}"):
        _ = nn.Linear(1, 1).load_file(file)
    with pytest.warns(bg.BurngenWarning, match=f"bias: .*{words}"):
        assert nn.Linear(1, 1).load_file(file, strict=False).weight.item() == 7
    with pytest.warns(bg.BurngenWarning, match=f"Leaving out.*\n  bias .*{words}"):
        assert list(record.load_tensors(file)) == ["weight"]

    (source := tmp_path / "source").write_bytes(file)
    assert main(["convert", str(source), str(tmp_path / "copy.bpk")]) != 0
    assert words in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


def test_a_safetensors_header_may_start_with_white_space():
    header = b" \n" + json.dumps({"w": entry([], 0, 4, "F32")}).encode()
    assert record.load_tensors(struct.pack("<Q", len(header)) + header + ONE) == {"w": 7}


class Keywords:
    def __getnewargs_ex__(self):
        return (), {"size": 1}


NEIGHBOURS = {
    "keywords": Keywords(),
    "a long number": 1 << 3000,
    "long lists": [[0.5, 7, 300, 70_000] * 1000, list(range(2500))],
    "arrays": {"x": np.arange(3), "y": np.float32(1), "z": np.dtype("f4")},
    "sets": [{1, 2}, frozenset("ab"), bytearray(b"x"), range(3), 1j],
}


@pytest.mark.parametrize("write", [zip_file, legacy_file])
@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("neighbour", NEIGHBOURS)
def test_a_key_passes_over_any_neighbour(write, protocol, neighbour):
    other = NEIGHBOURS[neighbour]
    file = write({"before": other, "model": {"w": tensor([3])}, "after": [other]}, protocol)
    assert record.load_tensors(file, record.PyTorchFileRecorder(key="model")) == {"w": 3}


def test_a_long_list_of_losses_costs_little_of_the_limit_and_keeps_its_positions():
    file = zip_file({"log": [*[0.5] * 20_000, tensor([3])]})
    recorder = record.PyTorchFileRecorder(limits=record.Limits(header_bytes=20_000 * 20))
    assert record.load_tensors(file, recorder) == {"log.20000": 3}


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    monkeypatch.chdir(tmp_path)
    model = mlp()
    assert model.save_file("~/runs/m") == home / "runs" / "m.mpk"
    assert main(["convert", "~/runs/m", "~/m.bpk"]) == 0
    assert main(["convert", "~/m.bpk", str(home / "m.bpk")]) != 0
    assert_same(mlp().load_file("~/m.bpk"), model)
    bg.optim.Adam(0.1).load_file(bg.optim.Adam(0.1).save_file("~/adam"))
    assert bg.save_checkpoint("~/run", step=1) == home / "run"
    assert bg.load_checkpoint("~/run") == bg.read_checkpoint("~/run") == {"step": 1}
    assert main(["scaffold", "~/m.bpk", "--output=~/model.py"]) == 0
    assert main(["check", "~/model.py"]) == main(["show", "~/model.py:Model"]) == 0
    assert main(["gen", "~/model.py", "--output=~/copies"]) == 0
    assert (home / "copies" / "model.py").is_file()
    assert list(tmp_path.iterdir()) == [home]
