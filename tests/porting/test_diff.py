"""`burngen diff`, `inspect --stats` and `convert --key`."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import burngen as bg
from burngen import nn, optim
from burngen.record import load_tensors
from tests.record.torch_files import tensor, zip_file

NAN, INF = float("nan"), float("inf")


def write(name, **arrays):
    save_file({key: np.asarray(array) for key, array in arrays.items()}, name)
    return name


@pytest.mark.parametrize("extension", ["mpk", "json.gz", "bpk", "safetensors"])
def test_one_model_is_equal_in_every_format(run, extension):
    model = nn.Linear(2, 3)
    files = model.save_file("a.bpk"), model.save_file(f"b.{extension}")
    assert run("diff", *files).out == "2 tensors, equal.\n"


def test_each_kind_of_difference_has_a_line(run):
    same = {"same": [1.0, INF], "empty": np.zeros((0, 2))}
    write("a", b=[[1.0, 2.0], [3.0, 4.0]], c=[NAN, 1.0, NAN], d=[1.0], e=1.0, **same)
    write("b", b=[[1.0, 2.25], [2.5, 4.0]], c=[0.0, NAN, 1.0], d=[[1.0]], f=1.0, **same)
    assert run("diff", "a", "b", status=1).out.splitlines() == [
        "b  largest difference 0.5 at [1, 0], 2 of 4 values",
        "c  2 nan only in a; 1 nan only in b",
        "d  shape (1,) in a, (1, 1) in b",
        "e  only in a",
        "f  only in b",
        "",
        "5 of 7 paths differ. The largest difference is 0.5, in b.",
    ]


@pytest.mark.parametrize(
    ("a", "b", "atol", "status"),
    [
        (1.0, 1.5, 0.5, 0),
        (1.0, 1.5, 0.49, 1),
        (NAN, NAN, 0, 0),
        (NAN, 1.0, INF, 1),
        (INF, -INF, 1e30, 1),
        (1e308, -1e308, 1e30, 1),
        (0.0, -0.0, 0, 0),
        (2**62, 2**62 + 1, 0, 1),
        (2**62 - 1, 2**62 + 1, 2, 0),
        (np.uint64(2**64 - 1), np.int64(-1), 0, 1),
        (np.uint8(0), np.uint8(1), 1, 0),
        (True, False, 0, 1),
        (np.float32(0.5), ml_dtypes.bfloat16(0.5), 0, 0),
        (np.float32(0.1), np.float16(0.1), 0, 1),
    ],
)
def test_the_verdict(run, a, b, atol, status):
    run("diff", write("a", x=a), write("b", x=b), "--atol", atol, status=status)


def test_notes_say_what_the_verdict_leaves_out(run):
    layer = nn.Linear(3, 3)
    files = layer.save_file("a.bpk"), layer.save_file("b.bpk", layout="pytorch")
    assert "layouts differ: a.bpk is burn and b.bpk is pytorch" in run("diff", *files, status=1).out
    out = run("diff", write("a", x=[NAN]), write("b", x=np.float16([NAN]))).out
    assert "1 tensor: float64 in a, float16 in b" in out
    assert "both files have nan at the same places, in x" in out
    files = [bg.save_checkpoint(f"{epoch}.ckpt", model=layer, epoch=epoch) for epoch in (1, 2)]
    assert "also differ in their other checkpoint items" in run("diff", *files).out


@pytest.mark.parametrize(("bits", "block"), [(8, None), (4, 3)])
def test_quantized_weights_count_as_the_floats_they_stand_for(run, bits, block):
    small = nn.Linear(4, 4).quantize_weights(bg.Quantizer(bits=bits, block=block))
    write("floats", **small.state_dict())
    assert f"int{bits} in small.bpk" in run("diff", small.save_file("small.bpk"), "floats").out


def test_names_stay_text(run):
    write("a", **{"\x1b[2J\n": 1.0}), write("b", **{"\x1b[2J\n": 2.0})
    for printed in (run("diff", "a", "b", status=1), run("inspect", "--stats", "a")):
        assert "\\x1b[2J\\n" in printed.out
        assert "\x1b" not in printed.out


def test_bad_input_names_its_own_file(run, tmp_path, capsys):
    data = zip_file({"x": tensor([1.5, 2.5])})
    (tmp_path / "good.pt").write_bytes(data)
    (tmp_path / "bad.pt").write_bytes(data.replace(np.float32(2.5).tobytes(), bytes(4)))
    nn.Linear(1, 1).save_file("m.bin")
    for bad, cause in {"bad.pt": "corrupt", "m.bin": "no names", "absent": "no such"}.items():
        for pair in ((bad, "good.pt"), ("good.pt", bad)):
            printed = run("diff", *pair, status=2)
            assert printed.err.startswith(f"cannot read {bad}: ")
            assert cause in printed.err
            assert not printed.out
    for atol in ("nan", "-1", "x"):
        with pytest.raises(SystemExit, match="2"):
            run("diff", "good.pt", "good.pt", "--atol", atol)
        assert "a number of 0 or more" in capsys.readouterr().err


def test_large_tensors_are_read_in_pieces(run):
    values = np.zeros((2048, 4096), np.float32)
    write("a", x=values)
    values[1500, 7], values[3, 3] = 8, -2
    write("b", x=values)
    tracemalloc.start()
    try:
        assert "8 at [1500, 7], 2 of 8,388,608 values" in run("diff", "a", "b", status=1).out
        (found,) = json.loads(run("inspect", "--stats", "--json", "b").out)["tensors"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (found["min"], found["max"], found["mean"]) == (-2, 8, 6 / values.size)
    assert peak < values.nbytes * 0.6


def test_stats_add_range_mean_and_counts(run):
    write("a", a=[1.0, 2.0, NAN, INF, -INF], b=[NAN], c=[1e308, 1e308], d=np.int8([-3, 100]))
    *rows, _, totals = run("inspect", "--stats", "a").out.splitlines()
    assert [row.split()[-5:] for row in rows] == [
        ["min", "max", "mean", "nan", "inf"],
        ["1", "2", "1.5", "1", "2"],
        ["-", "-", "-", "1", "0"],
        ["1e+308", "1e+308", "1e+308", "0", "0"],
        ["-3", "100", "48.5", "0", "0"],
    ]
    assert totals.endswith("nan in 2 tensors, inf in 1 tensor")
    strictly = json.loads(run("inspect", "--stats", "--json", "a").out, parse_constant=pytest.fail)
    assert strictly["tensors"][1]["mean"] is None


def test_stats_of_real_files_are_numpys(run, fixtures):
    for file in (fixtures / "burn" / "harper-joint-v0.21.0.mpk", fixtures / "burn" / "mnist.pt"):
        arrays = load_tensors(file)
        for found in json.loads(run("inspect", "--stats", "--json", file).out)["tensors"]:
            values = arrays[found["path"]].astype(np.float64)
            assert (found["min"], found["max"]) == (values.min(), values.max())
            assert found["mean"] == pytest.approx(values.mean())


@pytest.mark.parametrize("extension", ["bpk", "safetensors", "mpk"])
def test_a_key_takes_a_model_out_of_a_checkpoint(run, extension):
    def build():
        return nn.Sequential(nn.Linear(2, 2), nn.Relu(), nn.BatchNorm(2))

    model = build()
    bg.save_checkpoint("run.ckpt", model=model, model_ema=build(), adam=optim.Adam(0.1), epoch=3)
    assert run("convert", "run.ckpt", f"m.{extension}", "--key", "model") == ("", "")
    loaded = build().load_file(f"m.{extension}")
    np.testing.assert_equal(loaded.state_dict(), model.state_dict())
    assert loaded[0].weight.id == model[0].weight.id


@bg.config
class Sizes(bg.Config):
    width: int


def test_the_only_config_goes_with_the_model(run):
    model = nn.Linear(2, 2)
    bg.save_checkpoint("one.ckpt", model=model, sizes=Sizes(2))
    bg.save_checkpoint("two.ckpt", model=model, sizes=Sizes(2), other=Sizes(3))
    for name in ("one", "two"):
        run("convert", f"{name}.ckpt", f"{name}.bpk", "--key", "model")
    assert Sizes.load("one.bpk") == Sizes(2)
    with pytest.raises(bg.LoadingError, match="holds no config"):
        Sizes.load("two.bpk")
    assert "also differ in their configs" in run("diff", "one.bpk", "two.bpk").out


def test_a_wrong_key_lists_the_modules(run, tmp_path):
    bg.save_checkpoint("run.ckpt", a=nn.Linear(1, 1), b=nn.Relu(), adam=optim.Adam(0.1), epoch=3)
    for key in ([], ["--key", "adam"], ["--key", "epoch"], ["--key", "c"]):
        assert "with --key: a, b." in run("convert", "run.ckpt", "m.bpk", *key, status=2).err
    plain = nn.Linear(1, 1).save_file("plain.bpk")
    assert "Leave out --key" in run("convert", plain, "m.bpk", "--key", "a", status=2).err
    assert not (tmp_path / "m.bpk").exists()
