"""The report when a file does not fit, and the options that make it fit."""

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Param, module, nn, record
from tests.record.models import (
    NAMED,
    Pair,
    assert_same,
    assert_same_arrays,
    bag,
    ids,
    mixed,
    mlp,
    tied,
)


def report(receiver, path, **options):
    with pytest.raises(bg.LoadingError) as caught:
        _ = receiver.load_file(path, **options)
    return str(caught.value)


def floats(*values):
    return np.float32(values)


@pytest.mark.parametrize("format", NAMED)
def test_one_report_lists_every_mismatch(format, tmp_path):
    saved = bag(fits=floats(1), short=floats(1), extra=floats(1), whole=floats(1.5))
    receiver = bag(fits=floats(0), short=floats(0, 0), lacking=floats(0), whole=np.int32([0]))
    path = saved.save_file(tmp_path / f"m.{format}")
    assert report(receiver, path).splitlines()[:-1] == [
        f"{path} does not fit Bag.",
        "  params.short: the module has shape (2,), the file has (1,)",
        "  params.lacking: missing from the file",
        "  params.whole: the module has dtype int32, the file has float32",
        "  params.extra: unexpected, not in the module",
    ]
    with pytest.warns(bg.BurngenWarning) as warned:
        loaded = receiver.load_file(path, strict=False)
    assert str(warned[0].message).splitlines()[:-1] == report(receiver, path).splitlines()[:-1]
    assert warned[0].filename == __file__
    assert_same_arrays(loaded.state_dict(), receiver.state_dict() | {"params.fits": floats(1)})


@pytest.mark.parametrize("format", ["mpk", "bin", "bpk"])
def test_a_bias_is_neither_dropped_nor_invented(format, tmp_path):
    path = mlp().save_file(tmp_path / f"m.{format}")
    assert "head.bias: unexpected" in report(mlp(bias=False), path)
    assert "head.bias: missing" in report(mlp(), mlp(bias=False).save_file(path))


@pytest.mark.parametrize("format", ["mpk", "bin"])
def test_lists_of_another_length(format, tmp_path):
    def chain(length):
        return nn.Sequential([nn.Linear(1, 1, bias=False) for _ in range(length)])

    path = chain(2).save_file(tmp_path / f"m.{format}")
    assert "layers.1.weight: unexpected" in report(chain(1), path)
    assert "layers.2.weight: missing" in report(chain(3), path)
    with pytest.raises(bg.LoadingError, match=r"layers\.0.*(unexpected|not in the module)"):
        _ = chain(0).load_file(path)


@pytest.mark.parametrize("format", ["mpk", "json", "bin"])
def test_another_variant_is_reported_even_without_tensors(format, tmp_path):
    @module
    class Activated(Module):
        activation: nn.Relu | nn.Tanh | nn.PRelu

    path = Activated(nn.Tanh()).save_file(tmp_path / f"m.{format}")
    assert "activation: the module uses Relu, the file Tanh" in report(Activated(nn.Relu()), path)


def test_bincode_of_another_module_says_why_it_cannot_be_read(tmp_path):
    with pytest.raises(bg.RecorderError, match="Bincode stores no names"):
        _ = mlp().load_file(mixed().save_file(tmp_path / "m.bin"))
    with pytest.raises(bg.RecorderError, match="bincode, which stores no names"):
        record.load_tensors(tmp_path / "m.bin")
    with pytest.raises(bg.RecorderError, match="only a whole module"):
        mlp().save_file(tmp_path / "m.bin", only="head")


def test_rename_applies_in_order_and_ignore_drops_the_surplus(tmp_path):
    path = bag(old=floats(1), junk=floats(2), num_batches_tracked=np.int64(9)).save_file(
        tmp_path / "m"
    )
    rename = {r"old$": "mid", r"\.mid": ".new"}
    loaded = bag(new=floats(0)).load_file(path, rename=rename, ignore=["*.j*"])
    assert loaded.params["new"].numpy().tolist() == [1]
    text = report(bag(other=floats(0)), path, rename=rename, ignore="*.junk")
    assert "params.new (params.old as stored): unexpected" in text
    assert "num_batches_tracked" not in text


@pytest.mark.parametrize("strict", [True, False])
def test_names_that_collide_always_raise(strict, tmp_path):
    path = bag(a=floats(1), b=floats(2)).save_file(tmp_path / "m")
    text = report(bag(a=floats(0)), path, rename={"b$": "a"}, strict=strict)
    assert "params.a: renamed from params.a and params.b" in text
    loaded = bag(a=floats(0)).load_file(path, rename={"b$": "a"}, ignore="params.a")
    assert loaded.params["a"].numpy().tolist() == [2]


def test_a_common_prefix_is_pointed_out(tmp_path):
    path = nn.Sequential(mlp()).save_file(tmp_path / "m")
    assert r"rename={r'^layers\.0\.': ''}" in report(mlp(), path)
    assert mlp().load_file(path, rename={r"^layers\.0\.": ""}).num_params() == 26


@pytest.mark.parametrize("only", ["a", "b"])
def test_one_path_satisfies_a_tie(only, tmp_path):
    loaded = tied((0.0, 0.0)).load_file(tied().save_file(tmp_path / "m", only=only))
    assert loaded.a is loaded.b
    assert loaded.a.numpy().tolist() == [1, 2]


@pytest.mark.parametrize("strict", [True, False])
def test_conflicting_values_for_a_tie_always_raise(strict, tmp_path):
    path = Pair(Param([1.0, 2.0]), Param([1.0, 3.0])).save_file(tmp_path / "m")
    assert "b: tied to a in the module" in report(tied(), path, strict=strict)
    assert tied().load_file(path, ignore="a").a.numpy().tolist() == [1, 3]


@pytest.mark.parametrize("format", NAMED)
def test_only_saves_and_loads_a_part(format, tmp_path):
    saved, receiver = mlp(), mlp()
    part = saved.save_file(tmp_path / f"part.{format}", only="head")
    assert list(record.load_tensors(part)) == ["head.weight", "head.bias"]
    assert "body.weight: missing" in report(receiver, part)
    expected = receiver.state_dict() | record.load_tensors(part)
    for path in (part, saved.save_file(tmp_path / f"whole.{format}")):
        loaded = receiver.load_file(path, only=["head.*"])
        assert_same_arrays(loaded.state_dict(), expected)
        assert loaded.body.weight.id == receiver.body.weight.id
    assert "head.bias: unexpected" in report(mlp(bias=False), part, only="head")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": "haed"}, "no path matches 'haed'"),
        ({"only": []}, "only is empty"),
        ({"ignore": 3}, "ignore takes globs"),
        ({"rename": {"(": ""}}, "regular expressions"),
        ({"rename": {"a": r"\3"}}, "regular expressions"),
        ({"rename": ["a", "b"]}, "regular expressions"),
        ({"layout": "torch"}, 'layout must be "burn", "pytorch"'),
        ({"layout": {"haed": "burn"}}, "No path matches 'haed'"),
        ({"recorder": record.BinFileRecorder}, r"such as burngen.record.BinFileRecorder\(\)"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(bg.BurngenError, match=message):
        _ = mlp().load_file(mlp().save_file(tmp_path / "m"), **options)


@pytest.mark.parametrize(
    ("stored", "dtype"),
    [(np.float32(7e4), "float16"), (np.int64(2**31), "int32"), (np.int8(-1), "uint8")],
)
def test_a_value_that_the_receivers_dtype_cannot_hold(stored, dtype, tmp_path, backend):
    with bg.use_backend("numpy"):
        path = bag(w=stored[None]).save_file(tmp_path / "m")
    assert f"params.w: the value {stored} does not fit {dtype}" in report(
        bag(w=np.zeros(1, dtype)), path
    )


def test_the_receiver_keeps_its_dtypes_and_what_is_frozen(tmp_path, backend):
    with bg.use_backend("numpy"):
        path = bag(w=np.float64([0.1]), n=np.int64([3])).save_file(tmp_path / "m")
    loaded = bag(w=np.float16([0]), n=np.int32([0])).freeze("params.w").load_file(path)
    expected = {"params.w": np.float16([0.1]), "params.n": np.int32([3])}
    assert_same_arrays(loaded.state_dict(), expected)
    assert not loaded.params["w"].is_require_grad


def test_names_from_a_file_are_printed_as_plain_text(tmp_path):
    path = bag(**{"\x1b[2Jevil\nline": floats(1)}).save_file(tmp_path / "m")
    assert r"params.\x1b[2Jevil\nline: unexpected" in report(bag(), path)


def test_a_discarded_load_warns(tmp_path):
    with pytest.warns(bg.BurngenWarning, match="load_file.. returns a new module"):
        mlp().load_file(mlp().save_file(tmp_path / "m"))


def test_load_state_dict_works_in_place_and_copies(backend):
    source, model = mixed(fill=5), mixed()
    earlier, before, own_ids = model.valid(), model.state_dict(), ids(model)
    state = source.state_dict()
    assert model.load_state_dict(state) is None
    for array in state.values():
        array[...] = 0
    assert_same(model, source)
    assert ids(model) == own_ids
    assert_same_arrays(earlier.state_dict(), before)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (np.zeros(4), r"kept: the module has shape \(3,\), the dict has \(4,\)"),
        (np.full(3, 1e300), "kept: the value 1e.300 does not fit float32"),
        ({"weight": 1}, "has a dict at kept"),
    ],
)
def test_load_state_dict_is_all_or_nothing(last, message, backend):
    model = mixed()
    before = model.state_dict()
    with pytest.raises(bg.LoadingError, match=message):
        model.load_state_dict(mixed(fill=5).state_dict() | {"kept": last})
    assert_same_arrays(model.state_dict(), before)


def test_load_state_dict_takes_pytorchs_layout_and_any_array():
    layer = nn.Linear(3, 2)
    weight = np.arange(6, dtype=">f8").reshape(2, 3)
    layer.load_state_dict({"weight": weight, "bias": [1.0, 2.0]}, layout="pytorch")
    assert layer.weight.numpy().tolist() == [[0, 3], [1, 4], [2, 5]]
    layer.load_state_dict({"bias": bg.Tensor([3.0, 4.0])}, only="bias")
    assert layer.bias.numpy().tolist() == [3, 4]
