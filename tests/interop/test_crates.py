"""What a crate offers besides its methods, in real Burn: configs, loaders and features."""

import json
import re
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from burngen import export
from tests.export.burn_models import CASES, floats, tokens
from tests.export.burn_support import MANIFEST, Batch, cargo, unformatted
from tests.export.config_models import Config, TaggerConfig, TowerConfig
from tests.interop.burn import need_cargo
from tests.interop.cargo import write_lock

pytestmark = pytest.mark.interop

TAGGER = TaggerConfig(11)
PAIR = Config(TowerConfig(3), labels={1: "a"}, extra={"a": [1]}, gain=0.5)
# For each crate: its config and input, and a config at which the export never tried it.
CHANGED = {
    "tagger": (
        TAGGER,
        {"tokens": tokens()},
        replace(TAGGER, words=13, width=22, depth=5, ratio=1.3, epsilon=0.1, bias=False),
    ),
    "pair": (
        PAIR,
        {"x": floats(2, 4)},
        replace(PAIR, left=TowerConfig(10, 4), right=TowerConfig(5, 0), widths=(9, 2)),
    ),
}
LOADS = """
fn assert_is_changed_model(model: NAME::ROOT) {
    let input = Tensor::from_data(read("0/INPUT", &SHAPE, DType::DTYPE), &Device::flex());
    let output = model.forward(input).into_data();
    let expected = read("changed", output.shape(), DType::F32);
    assert_close(output, expected);
}

#[test]
fn a_file_alone_gives_a_model_of_another_config() {
    let model = NAME::ROOT::from_file("tests/changed.bpk", &Device::flex());
    assert_is_changed_model(model.unwrap());
}

#[test]
fn so_do_its_bytes() {
    let model = NAME::ROOT::from_bytes(include_bytes!("./tests/changed.bpk"), &Device::flex());
    assert_is_changed_model(model.unwrap());
}

#[test]
fn a_file_that_burn_saved_has_the_exported_config() {
    let device = Device::flex();
    NAME::ROOT::new(&device).save_file("trained.bpk").unwrap();
    NAME::ROOT::from_file("trained.bpk", &device).unwrap();
    NAME::ROOTConfig::exported().save("tests/config.json").unwrap();
}
"""
REFUSES = """
#[test]
#[should_panic(expected = "gated is fixed")]
fn init_names_a_fixed_field() {
    tagger::TaggerConfig::new(11).with_gated(true).init(&Device::flex());
}

#[test]
#[should_panic(expected = "width <= 512")]
fn init_names_a_branch_of_pythons() {
    tagger::TaggerConfig::new(11).with_width(514).init(&Device::flex());
}
"""
EMBEDS = """
#[test]
fn embedded_weights_are_those_of_the_file() {
    let (device, bytes) = (Device::flex(), include_bytes!("./model.bpk"));
    let stored = |model: plain::Sequential| model.into_record().into_bytes().unwrap().to_vec();
    let embedded = plain::Sequential::from_bytes(bytes, &device).unwrap();
    assert!(stored(embedded) == stored(plain::Sequential::new(&device).load_file("model.bpk")));
    assert!(plain::Sequential::from_bytes(&bytes[..100], &device).is_err());
}
"""


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    batch = Batch(tmp_path_factory.mktemp("crates"))
    for name, (config, inputs, changed) in CHANGED.items():
        crate = export.to_burn(config.init(), batch / name, inputs, config=config)
        model, ((label, x),) = changed.init(), inputs.items()
        model.save_file(crate / "tests/changed.bpk", config=changed)
        np.asarray(model(x).numpy()).tofile(crate / "tests/samples/changed.bin")
        words = {"NAME": name, "ROOT": name.title(), "INPUT": label, "SHAPE": str(list(x.shape))}
        words["DTYPE"] = f"{x.dtype.kind.upper()}32"
        tests = re.sub("|".join(words), lambda found, words=words: words[found[0]], LOADS)
        (crate / "tests/users.rs").write_text(tests + REFUSES * (name == "tagger"))
    (CASES["unalike"]().export(batch / "plain") / "tests/users.rs").write_text(EMBEDS)
    return batch.run()


@pytest.mark.parametrize("name", CHANGED)
def test_a_changed_config_builds_what_python_builds(batch, name):
    batch.assert_passes(name, tests=8 if name == "tagger" else 6)
    assert unformatted(batch / name) == ""


@pytest.mark.parametrize("name", CHANGED)
def test_rust_writes_the_config_as_python_does(batch, name):
    config = CHANGED[name][0]
    assert json.loads((batch / name / "tests/config.json").read_text()) == config.to_dict()


def test_embedded_weights_load(batch):
    batch.assert_passes("plain", tests=4)


def test_the_judge_has_the_features_of_a_crate(batch):
    manifest = tomllib.loads((batch / "plain" / "Cargo.toml").read_text())
    assert manifest["features"] == tomllib.loads(MANIFEST)["features"]


@pytest.mark.parametrize("features", ["", "flex,simd"])
def test_a_crate_builds_without_std(features, tmp_path):
    need_cargo()
    crate = export.to_burn(PAIR.init(), tmp_path / "pair", floats(2, 4), config=PAIR)
    assert "f64::powf" in (crate / "src/lib.rs").read_text()  # `core` lacks it.
    write_lock(crate)
    done = cargo(crate, "check", "--no-default-features", "--features", features)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
