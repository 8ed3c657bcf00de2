"""`burngen inspect` and `burngen convert`."""

import io
import json
import sys
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from burngen import Tensor, nn
from burngen.cli import convert, main
from burngen.record import load_tensors
from burngen.record.opening import open_record
from tests.interop.samples import FOLDER
from tests.record.torch_files import tensor, zip_file
from tests.support import assert_close

NAMED = ["mpk", "mpk.gz", "json", "json.gz", "bpk", "safetensors"]
CONTAINERS = FOLDER / "containers-v18-full.mpk.gz"


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main([str(word) for word in words]) == status
        return capsys.readouterr()

    return run


def test_inspect_prints_a_table(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = {"fc": {"weight": tensor(np.zeros((30, 20)))}, "steps": tensor(3, "int64")}
    size = (tmp_path / "x.pt").write_bytes(zip_file(content))
    assert run("inspect", "x.pt").out.splitlines() == [
        "path       shape     dtype    size",
        "fc.weight  (30, 20)  float32  2.4 kB",
        "steps      ()        int64    8 B",
        "",
        f"x.pt: pt, pytorch layout, 2 tensors, 601 values, {size / 1000:.1f} kB",
    ]


def test_inspect_prints_json(run):
    file = FOLDER / "mlp-v18-int8.json"
    summary = json.loads(run("inspect", file, "--json").out)
    assert (summary["format"], summary["layout"], summary["values"]) == ("json", "burn", 50)
    assert summary["file_bytes"] == file.stat().st_size
    assert summary["metadata"]["version"] == "0.18.0"
    assert summary["tensors"][0] == {
        "path": "hidden.weight",
        "shape": [3, 5],
        "dtype": "int8",
        "quantized": True,
        "bytes": 15,
    }


def test_inspect_names_the_bits_and_the_block(run):
    file = FOLDER / "wide-v22-int4-blocks.bpk"
    assert "(16, 8) int4 (blocks of 4x1) 64 B" in " ".join(run("inspect", file).out.split())


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_names_are_printed_as_plain_text(run, tmp_path, flags):
    name = "[red]a\x1b[2J\nb\u202e\x9b"
    save_file({name: np.zeros(1)}, tmp_path / "x.safetensors", {name: name})
    out = run("inspect", tmp_path / "x.safetensors", *flags).out
    assert all(line.isprintable() for line in out.split("\n"))
    if flags:
        assert json.loads(out)["tensors"][0]["path"] == name
    else:
        assert r"[red]a\x1b[2J\nb\u202e\x9b" in out


def test_inspect_survives_an_ascii_terminal(tmp_path, monkeypatch):
    save_file({"é": np.zeros(1)}, tmp_path / "x.safetensors")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["inspect", str(tmp_path / "x.safetensors")]) == 0
    assert rb"\xe9" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize("format", ["pt", "mpk", "bpk", "safetensors"])
def test_inspect_reads_no_data(run, tmp_path, format):
    (tmp_path / "x.pt").write_bytes(zip_file({"w": tensor(np.zeros(2_000_000))}))
    if format != "pt":
        run("convert", tmp_path / "x.pt", tmp_path / f"x.{format}")
    run("inspect", tmp_path / f"x.{format}")
    tracemalloc.start()
    try:
        assert "8.0 MB" in run("inspect", tmp_path / f"x.{format}").out
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", NAMED)
def test_convert_keeps_names_values_and_ids(run, tmp_path, format):
    target = tmp_path / f"x.{format}"
    assert run("convert", CONTAINERS, target) == ("", "")
    with open_record(CONTAINERS) as before, open_record(target) as after:
        assert after.format.name + ".gz" * after.is_gzipped == format
        assert "choices.1.Linear.weight" in after.tensors
        assert after.tensors.keys() == before.tensors.keys()
        for path, stored in before.tensors.items():
            np.testing.assert_array_equal(after.tensors[path].read(), stored.read(), strict=True)
            assert format == "safetensors" or after.tensors[path].id == stored.id


@pytest.mark.parametrize("format", NAMED)
def test_pytorchs_layout_is_never_taken_for_burns(run, tmp_path, format):
    content = {"model": {"weight": tensor([[1, 2], [3, 4], [5, 6]])}, "other": tensor([0])}
    (tmp_path / "x.pt").write_bytes(zip_file(content))
    assert run("convert", tmp_path / "x.pt", tmp_path / f"x.{format}", "--key", "model") == ("", "")
    run("convert", tmp_path / f"x.{format}", tmp_path / "again.bpk")
    for name in (f"x.{format}", "again.bpk"):
        layer = nn.Linear(2, 3, bias=False).load_file(tmp_path / name)
        assert_close(layer(Tensor([[1.0, 0.0]])), [[1, 3, 5]])


@pytest.mark.parametrize("format", NAMED[:-1])
def test_a_square_weight_of_pytorchs_gets_into_no_format_of_burns(run, tmp_path, format):
    (tmp_path / "x.pt").write_bytes(zip_file({"weight": tensor([[1, 2], [3, 4]])}))
    run("convert", tmp_path / "x.pt", tmp_path / "x.safetensors")
    layer = nn.Linear(2, 2, bias=False).load_file(tmp_path / "x.safetensors")
    assert_close(layer(Tensor([[1.0, 0.0]])), [[1, 3]])
    for source in ("x.pt", "x.safetensors"):
        said = run("convert", tmp_path / source, tmp_path / f"y.{format}", status=2).err
        assert "transposed: weight. Load it into its module" in " ".join(said.split())
    assert not (tmp_path / f"y.{format}").exists()


def test_convert_casts_on_request(run, tmp_path):
    run("convert", CONTAINERS, tmp_path / "x.safetensors", "--precision", "half")
    half, full = load_file(tmp_path / "x.safetensors"), load_tensors(CONTAINERS)
    assert half["present.weight"].tobytes() == full["present.weight"].astype("float16").tobytes()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["inspect", "missing.mpk"], "no such file"),
        (["inspect", FOLDER / "zoo-v18-full.bin"], "bincode, which stores no names"),
        (["convert", FOLDER / "zoo-v18-full.bin", "x.bpk"], "bincode, which stores no names"),
        (["convert", CONTAINERS, "x.bin"], "bincode stores no names"),
        (["convert", CONTAINERS, "x.pth"], "only reads PyTorch's"),
        (["convert", CONTAINERS, "x.onnx"], "its extension names no format"),
        (["convert", FOLDER / "mlp-v18-int8.json", "x.safetensors"], "quantized"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(run, tmp_path, monkeypatch, words, expected):
    monkeypatch.chdir(tmp_path)
    printed = run(*words, status=2)
    assert expected in printed.err
    assert not printed.out and not list(tmp_path.iterdir())


def test_convert_leaves_its_source_alone(run, tmp_path):
    file = tmp_path / "x.mpk.gz"
    file.write_bytes(CONTAINERS.read_bytes())
    assert "onto itself" in run("convert", file, file, "--precision", "half", status=2).err
    file = file.rename(tmp_path / "x.mpk")
    assert "onto itself" in run("convert", tmp_path / "x", file, status=2).err
    assert file.read_bytes() == CONTAINERS.read_bytes()


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("large", [True, False])
def test_the_bar_is_for_large_files_on_a_terminal(tmp_path, monkeypatch, terminal, large):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Screen())
    if large:
        monkeypatch.setattr(convert, "_LARGE_BYTES", 100)
    assert main(["convert", str(CONTAINERS), str(tmp_path / "x.bpk")]) == 0
    shown = sys.stderr.getvalue()
    assert "Converting" in shown if terminal and large else not shown
