"""Modules pass between burngen and real Burn, in every format."""

import numpy as np
import pytest

import burngen as bg
from burngen.cli import main
from burngen.record import load_tensors
from burngen.record.opening import open_record
from tests.interop.burn import File
from tests.interop.compare import assert_agrees, content, ids
from tests.interop.models import MODELS, Containers, Mlp, varied

pytestmark = pytest.mark.interop

RECORDERS = [
    (format + packing, precision)
    for format in ("mpk", "bin", "json")
    for packing in ("", ".gz")
    for precision in ("full", "half", "double")
]
STORES = ["bpk", "safetensors"]
LATER_RECORDERS = [("mpk", "full"), ("mpk", "half"), ("bin", "full"), ("json", "full")]

LATER = ["0.19", "0.20", "0.21"]
WITH_STORES = ["0.21", "0.22"]

every_model = pytest.mark.parametrize("kind", MODELS)


@bg.module
class Wrapper(bg.Module):
    inner: bg.Module


@pytest.fixture(autouse=True)
def seeded():
    bg.seed(0)


def save(model, file, version="0.18"):
    return model.save_file(file.path, file.recorder(version))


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
@pytest.mark.parametrize("version", LATER)
@pytest.mark.parametrize(("format", "precision"), LATER_RECORDERS)
def test_records_cross_with_later_burn(burn, tmp_path, kind, version, format, precision):
    ours, theirs = (File(tmp_path / name, format, precision) for name in ("ours", "theirs"))
    outputs = burn[version](kind.__name__, "vary", "save", theirs, "load", theirs, "run")
    model = kind().load_file(theirs.path)
    assert_agrees(model, outputs, version=version)
    save(model, ours, version)
    assert_agrees(model, burn[version](kind.__name__, "load", ours, "run"), version=version)


def stores(*exceptions):
    """Every model, Burn and flat format, except for the cases that start as an exception does."""
    cases = [(v, format, kind) for v in [*LATER, "0.22"] for format in STORES for kind in MODELS]
    kept = [case for case in cases if all(case[: len(start)] != start for start in exceptions)]
    return pytest.mark.parametrize(("version", "format", "kind"), kept)


# Burn 0.19's stores leave the position in a tuple out of a name.
@stores(("0.19", "bpk", Containers), ("0.19", "safetensors", Containers))
def test_we_read_what_burns_stores_write(burn, tmp_path, kind, version, format):
    file = File(tmp_path / "model", format)
    outputs = burn[version](kind.__name__, "vary", "save", file, "load", file, "run")
    assert_agrees(kind().load_file(file.path), outputs, version=version)


# Burn 0.19 does not align a burnpack's tensors, and 0.20 spells the bool dtype in the old way.
@stores(("0.19", "bpk"), ("0.19", "safetensors", Containers), ("0.20", "bpk", Containers))
def test_burns_stores_read_ours(burn, tmp_path, kind, version, format):
    model, file = varied(kind()), File(tmp_path / "model", format)
    model.save_file(file.path)
    assert_agrees(model, burn[version](kind.__name__, "load", file, "run"), version=version)


@every_model
@pytest.mark.parametrize("version", ["0.18", *LATER])
def test_burn_reads_a_record_that_was_converted_or_renamed(burn, tmp_path, kind, version):
    theirs, converted = File(tmp_path / "theirs", "mpk"), File(tmp_path / "ours", "json")
    outputs = burn[version](kind.__name__, "vary", "save", theirs, "run")
    assert main(["convert", str(theirs.path), str(converted.path)]) == 0
    model = kind().load_file(theirs.path)
    renamed = File(tmp_path / "renamed", "mpk")
    Wrapper(model).save_file(renamed.path, renamed.recorder(version), rename={r"^inner\.": ""})
    for file in (converted, renamed):
        again = burn[version](kind.__name__, "load", file, "run")
        np.testing.assert_equal(again, outputs)


@every_model
@pytest.mark.parametrize("version", WITH_STORES)
def test_convert_carries_a_record_to_later_burn(burn, tmp_path, kind, version):
    old, new = File(tmp_path / "model", "mpk"), File(tmp_path / "model", "bpk")
    before = burn["0.18"](kind.__name__, "vary", "save", old, "run")
    assert main(["convert", str(old.path), str(new.path)]) == 0
    converted = kind().load_file(new.path)
    assert_agrees(converted, before)
    assert_agrees(converted, burn[version](kind.__name__, "load", new, "run"), version=version)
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
    [
        *(("0.18", *recorder) for recorder in RECORDERS),
        *((version, *recorder) for version in LATER for recorder in LATER_RECORDERS),
        *((version, "bpk", "full") for version in ["0.20", *WITH_STORES]),
    ],
)
def test_burn_reads_our_quantized_weights(burn, tmp_path, version, format, precision):
    file = File(tmp_path / "model", format, precision)
    save(varied(Mlp()).quantize_weights(bg.Quantizer(block=None)), file, version)
    assert_agrees(Mlp().load_file(file.path), burn[version]("Mlp", "load", file, "run"))


@pytest.mark.parametrize("version", ["0.18", *LATER])
@pytest.mark.parametrize("format", ["mpk", "bin", "json"])
def test_we_read_burns_quantized_weights(burn, tmp_path, version, format):
    file = File(tmp_path / "model", format)
    outputs = burn[version]("Mlp", "vary", "quantize", "save", file, "run")
    model = Mlp().load_file(file.path)
    assert_agrees(model, outputs)
    ours = content(save(model, File(tmp_path / "ours", format), version))
    patch = f"{version}.1".encode()
    assert ours == content(file.path).replace(patch, f"{version}.0".encode(), 1)


def test_quantizing_gives_burns_integers_and_scales(burn, tmp_path):
    floats, theirs = File(tmp_path / "floats", "mpk"), File(tmp_path / "theirs", "mpk")
    burn["0.18"]("Mlp", "vary", "save", floats, "quantize", "save", theirs)
    model = Mlp().load_file(floats.path).quantize_weights(bg.Quantizer(block=None))
    ours, expected = load_tensors(model.save_file(tmp_path / "ours")), load_tensors(theirs.path)
    for path in ("hidden.weight", "head.weight"):
        assert ours[path].tobytes() == expected[path].tobytes()
