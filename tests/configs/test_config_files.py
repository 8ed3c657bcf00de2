"""Configs in JSON files, in weights files and in checkpoints."""

import dataclasses
import io
import json
import math
from pathlib import Path
from typing import Any

import pytest

import burngen as bg
from burngen import nn
from burngen.errors import ArgumentError
from tests.codegen.project import burngen
from tests.interop.configs import RUN, CosineConfig, RunConfig, StepConfig
from tests.support import assert_close

STORED = Path(__file__).parents[1] / "stored" / "configs1"
TEXT = '{\n  "d_model": 4,\n  "heads": 2,\n  "scale": 1.0\n}\n'


@bg.config
class AttentionConfig(bg.Config):
    d_model: int
    heads: int = 4
    scale: float = 0.5

    def init(self):
        return nn.MultiHeadAttention(self.d_model, self.heads).valid()


CONFIG = AttentionConfig(4, 2, 1.0)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_save_writes_every_key():
    assert CONFIG.save("deep/config") == Path("deep/config")
    assert Path("deep/config").read_text() == TEXT
    assert AttentionConfig.load("deep/config") == CONFIG


@pytest.mark.parametrize("name", ["net.bpk", "net.SAFETENSORS", "net.mpk.gz", "run.ckpt"])
def test_save_does_not_replace_weights(name):
    Path(name).write_bytes(b"weights")
    with pytest.raises(ArgumentError, match=r"would replace the weights.*config="):
        CONFIG.save(name)
    assert Path(name).read_bytes() == b"weights"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("1.0", "1").encode(),
        ("\n" * 1000 + TEXT).encode(),
        b'{"scale":1E0,"heads":2,"d_model":4}',
    ],
    ids=["bom", "utf-16", "crlf", "1 for a float", "blank lines", "reordered"],
)
def test_json_as_people_save_it(data):
    Path("config.json").write_bytes(data)
    for origin in ("config.json", data, io.BytesIO(data)):
        assert repr(AttentionConfig.load(origin)) == repr(CONFIG)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (TEXT.replace("1.0", "1.0,"), bg.RecorderError, "cannot read c.json: .* at line [45]"),
        ('{"heads": 1, "heads": 2}', bg.RecorderError, "the key 'heads' appears twice"),
        ("", bg.RecorderError, "it is empty"),
        ('{"heads": ' + "[" * 100_000, bg.RecorderError, "cannot read c.json: .*(deep|depth)"),
        ('{"d_model": "4"}', bg.LoadingError, "c.json does not fit AttentionConfig.\n  d_model: "),
        ('{"d_model": 4, "n_head": 1}', bg.LoadingError, "n_head: unknown key"),
    ],
    ids=["comma", "twice", "empty", "deep", "type", "key"],
)
def test_bad_json(text, error, message):
    Path("c.json").write_text(text)
    with pytest.raises(error, match=message):
        AttentionConfig.load("c.json")


def test_a_file_that_is_not_there():
    with pytest.raises(bg.RecorderError, match=r"gone\.json: there is no such file"):
        AttentionConfig.load("gone.json")


def test_infinity_is_no_json_but_a_checkpoint_keeps_it():
    config = StepConfig(math.inf)
    with pytest.raises(bg.RecorderError, match=r"StepConfig\.factor holds an infinity"):
        config.save("step.json")
    assert list(Path().iterdir()) == []
    assert StepConfig.load(bg.save_checkpoint("run.ckpt", step=config)) == config


@pytest.mark.parametrize("name", ["n", "n.bpk", "n.safetensors", "n.mpk.gz", "n.json", "n.json.gz"])
def test_one_file_rebuilds_its_model(name, backend):
    model, x = CONFIG.init(), bg.Tensor.random((1, 3, 4))
    model.save_file(name, config=CONFIG)
    rebuilt = AttentionConfig.load(name).init().load_file(name)
    assert_close(rebuilt(x, x, x), model(x, x, x), tol=0)


def test_the_config_survives_other_layouts_streams_and_conversion():
    model, stream = CONFIG.init(), io.BytesIO()
    model.save_file(stream, config=CONFIG, only="query")
    assert AttentionConfig.load(stream.getvalue()) == CONFIG
    model.save_file("a.safetensors", layout="pytorch", config=CONFIG)
    assert burngen("convert", "a.safetensors", "b.safetensors").status == 0
    assert burngen("convert", str(model.save_file("a.mpk", config=CONFIG)), "b.bpk").status == 0
    assert AttentionConfig.load("b.safetensors") == AttentionConfig.load("b.bpk") == CONFIG


def test_what_cannot_be_saved_writes_nothing():
    with pytest.raises(bg.RecorderError, match="bincode has no place for a config"):
        CONFIG.init().save_file("n.bin", config=CONFIG)
    for wrong, got in ((CONFIG.to_dict(), "dict"), (AttentionConfig, "the class AttentionConfig")):
        with pytest.raises(ArgumentError, match=f"instance of a @bg.config class, got {got}"):
            CONFIG.init().save_file("n.bpk", config=wrong)
    assert list(Path().iterdir()) == []


def test_a_file_without_a_config_of_this_class():
    model = CONFIG.init()
    for name in ("plain.bpk", "plain.json"):
        with pytest.raises(bg.LoadingError, match=f"{name} holds no config"):
            StepConfig.load(model.save_file(name), strict=False)
    with pytest.raises(bg.RecorderError, match="bincode, which holds no config"):
        StepConfig.load(model.save_file("plain.bin"))
    path = model.save_file("n.bpk", config=CONFIG)
    renamed = bg.config(type("Renamed", (AttentionConfig,), {}))
    with pytest.raises(bg.LoadingError, match="holds no Renamed, only: AttentionConfig"):
        renamed.load(path)
    assert renamed.load(path, strict=False) == renamed(4, 2, 1.0)


def test_checkpoints_take_configs():
    model = CONFIG.init()
    path = bg.save_checkpoint("run.ckpt", model=model, config=CONFIG, more={"run": RUN}, epoch=2)
    assert (AttentionConfig.load(path), RunConfig.load(path)) == (CONFIG, RUN)
    assert bg.read_checkpoint(path)["config"] == json.loads(TEXT)
    items = bg.load_checkpoint(path, config=CONFIG, more={"run": RunConfig})
    assert items == {"config": CONFIG, "more": {"run": RUN}, "epoch": 2}
    with pytest.raises(bg.LoadingError, match=r"item config of run\.ckpt does not fit StepConfig"):
        bg.load_checkpoint(path, config=StepConfig)
    with pytest.raises(bg.LoadingError, match=r"item epoch of run\.ckpt is no config"):
        bg.load_checkpoint(path, epoch=StepConfig)


def test_a_config_that_is_passed_as_a_value_must_be_the_stored_one(backend):
    path = bg.save_checkpoint("run.ckpt", config=CONFIG, more=[CosineConfig(1)])
    with pytest.raises(bg.LoadingError) as caught:
        bg.load_checkpoint(path, config=dataclasses.replace(CONFIG, heads=4))
    assert str(caught.value).splitlines() == [
        "the item config of run.ckpt differs from the AttentionConfig that was passed for it.",
        "  heads: you passed 4, the file has 2",
        "Build the run from AttentionConfig.load(path). To get the stored config without "
        "comparing it, pass the class AttentionConfig.",
    ]
    with pytest.raises(bg.LoadingError, match=r"(?s)more of run\.ckpt, at 0, differs.*steps"):
        bg.load_checkpoint(path, more=[CosineConfig(2)])


def test_a_config_with_a_nan_equals_its_stored_copy():
    path = bg.save_checkpoint("run.ckpt", config=AttentionConfig(4, scale=float("nan")))
    items = bg.load_checkpoint(path, config=AttentionConfig(4, scale=float("nan")))
    assert items["config"].scale != items["config"].scale


def test_two_configs_of_one_class_are_not_guessed_between():
    path = bg.save_checkpoint("run.ckpt", a=CosineConfig(1), b=CosineConfig(2), old={"steps": 3})
    with pytest.raises(bg.LoadingError, match="several different CosineConfigs"):
        CosineConfig.load(path)
    items = bg.load_checkpoint(path, b=CosineConfig, old=CosineConfig)
    assert (items["b"], items["old"]) == (CosineConfig(2), CosineConfig(3))


def test_a_plain_dataclass_is_told_the_way():
    with pytest.raises(ArgumentError, match=r"write @bg\.config in place of @dataclass"):
        bg.save_checkpoint("run.ckpt", config=dataclasses.make_dataclass("C", [])())


@pytest.mark.parametrize("name", ["net.bpk", "net.safetensors", "net.mpk", "net.json", "run.ckpt"])
def test_stored_samples_open(name):
    path, layer = STORED / name, nn.Linear(1, 2, bias=False)
    assert RunConfig.load(path) == RunConfig.load(STORED / "config.json") == RUN
    is_checkpoint = name == "run.ckpt"
    layer = (
        bg.load_checkpoint(path, model=layer)["model"] if is_checkpoint else layer.load_file(path)
    )
    assert layer.weight.tolist() == [[1.5, -2.0]]


def test_a_folders_config_as_transformers_writes_it(tmp_path):
    @bg.config
    class Limits(bg.Config):
        span: tuple[float, float]
        cap: float | None
        rest: dict[str, Any]

    up, down, nan = ({"__float__": text} for text in ("Infinity", "-Infinity", "NaN"))
    rest = {"list": [up], "text": {"__float__": "other"}}
    data = {"span": [down, up], "cap": nan, "rest": rest, "model_type": "mamba2"}
    (tmp_path / "config.json").write_text(json.dumps(data))
    limits = Limits.load(tmp_path, strict=False)
    assert limits.span == (-math.inf, math.inf) and math.isnan(limits.cap)
    assert limits.rest == rest | {"list": [math.inf]}
    with pytest.raises(bg.LoadingError, match="d_model: expected an int"):
        AttentionConfig.from_dict({"d_model": up})
