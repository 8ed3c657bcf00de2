"""Modules pass between burngen and real Burn, in every format."""

import pytest

import burngen as bg
from burngen.cli import main
from burngen.record import load_tensors
from burngen.record.reading import open_record
from burngen.record.recorders import recorder_for
from tests.interop.burn import File
from tests.interop.compare import assert_agrees, content, ids
from tests.interop.models import MODELS, Mlp, varied

pytestmark = pytest.mark.interop

RECORDERS = [
    (format + packing, precision)
    for format in ("mpk", "bin", "json")
    for packing in ("", ".gz")
    for precision in ("full", "half", "double")
]
STORES = [("bpk", "full"), ("safetensors", "full")]
LATER_RECORDERS = [("mpk", "full"), ("mpk", "half"), ("bin", "full"), ("json", "full")]

every_model = pytest.mark.parametrize("kind", MODELS)


@pytest.fixture(autouse=True)
def seeded():
    bg.seed(0)


def save(model, file):
    return model.save_file(file.path, recorder_for(file.path, file.precision))


@every_model
@pytest.mark.parametrize(("format", "precision"), RECORDERS)
def test_burn_reads_ours_and_writes_the_same_bytes(burn, tmp_path, kind, format, precision):
    ours, theirs = (File(tmp_path / name, format, precision) for name in ("ours", "theirs"))
    model = varied(kind())
    save(model, ours)
    outputs = burn["0.18"](kind.__name__, "load", ours, "save", theirs, "run")
    assert_agrees(model, outputs, tol=2e-2 if precision == "half" else 2e-5)
    assert_agrees(kind().load_file(ours.path), outputs)
    assert content(theirs.path) == content(ours.path)


@every_model
@pytest.mark.parametrize(("format", "precision"), RECORDERS)
def test_we_read_burns_and_write_the_same_bytes(burn, tmp_path, kind, format, precision):
    ours, theirs = (File(tmp_path / name, format, precision) for name in ("ours", "theirs"))
    outputs = burn["0.18"](kind.__name__, "vary", "save", theirs, "load", theirs, "run")
    model = kind().load_file(theirs.path)
    assert_agrees(model, outputs)
    assert content(save(model, ours)) == content(theirs.path)


@every_model
def test_both_backends_compute_what_burn_does(burn, tmp_path, backend, kind):
    file = File(tmp_path / "model", "mpk")
    outputs = burn["0.18"](kind.__name__, "vary", "save", file, "run")
    assert_agrees(kind().load_file(file.path), outputs)


@every_model
@pytest.mark.parametrize(("format", "precision"), STORES + LATER_RECORDERS)
def test_we_read_what_later_burn_writes(burn, tmp_path, kind, format, precision):
    file = File(tmp_path / "model", format, precision)
    outputs = burn["0.21"](kind.__name__, "vary", "save", file, "load", file, "run")
    assert_agrees(kind().load_file(file.path), outputs, version="0.21")


@every_model
@pytest.mark.parametrize("format", ["bpk", "safetensors"])
def test_later_burns_stores_read_ours(burn, tmp_path, kind, format):
    model, file = varied(kind()), File(tmp_path / "model", format)
    model.save_file(file.path)
    assert_agrees(model, burn["0.21"](kind.__name__, "load", file, "run"), version="0.21")


@every_model
def test_convert_carries_a_record_to_later_burn(burn, tmp_path, kind):
    old, new = File(tmp_path / "model", "mpk"), File(tmp_path / "model", "bpk")
    before = burn["0.18"](kind.__name__, "vary", "save", old, "run")
    assert main(["convert", str(old.path), str(new.path)]) == 0
    converted = kind().load_file(new.path)
    assert_agrees(converted, before)
    assert_agrees(converted, burn["0.21"](kind.__name__, "load", new, "run"), version="0.21")
    assert ids(converted) == ids(kind().load_file(old.path))


@every_model
def test_convert_gives_the_names_and_ids_of_burns_own_burnpack(burn, tmp_path, kind):
    record, theirs = File(tmp_path / "model", "mpk"), File(tmp_path / "theirs", "bpk")
    burn["0.21"](kind.__name__, "save", record, "save", theirs)
    assert main(["convert", str(record.path), str(tmp_path / "ours.bpk")]) == 0
    with open_record(tmp_path / "ours.bpk") as ours, open_record(theirs.path) as expected:
        assert {path: (t.id, t.shape) for path, t in ours.tensors.items()} == {
            path: (t.id, t.shape) for path, t in expected.tensors.items()
        }


@pytest.mark.parametrize(
    ("version", "format", "precision"),
    [*(("0.18", *recorder) for recorder in RECORDERS), ("0.21", "bpk", "full")],
)
def test_burn_reads_our_quantized_weights(burn, tmp_path, version, format, precision):
    file = File(tmp_path / "model", format, precision)
    save(varied(Mlp()).quantize_weights(bg.Quantizer()), file)
    assert_agrees(Mlp().load_file(file.path), burn[version]("Mlp", "load", file, "run"))


@pytest.mark.parametrize("version", ["0.18", "0.21"])
@pytest.mark.parametrize("format", ["mpk", "bin", "json"])
def test_we_read_burns_quantized_weights(burn, tmp_path, version, format):
    file = File(tmp_path / "model", format)
    outputs = burn[version]("Mlp", "vary", "quantize", "save", file, "run")
    model = Mlp().load_file(file.path)
    assert_agrees(model, outputs)
    if version == "0.18":
        assert content(save(model, File(tmp_path / "ours", format))) == content(file.path)


def test_quantizing_gives_burns_integers_and_scales(burn, tmp_path):
    floats, theirs = File(tmp_path / "floats", "mpk"), File(tmp_path / "theirs", "mpk")
    burn["0.18"]("Mlp", "vary", "save", floats, "quantize", "save", theirs)
    model = Mlp().load_file(floats.path).quantize_weights(bg.Quantizer())
    ours, expected = load_tensors(model.save_file(tmp_path / "ours")), load_tensors(theirs.path)
    for path in ("hidden.weight", "head.weight"):
        assert ours[path].tobytes() == expected[path].tobytes()
