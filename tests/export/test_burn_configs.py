"""Configs and constructors in a crate, as far as its files show. tests/interop runs them."""

import os
import re
import stat

import pytest

import burngen as bg
from burngen import Param, Tensor, export, nn
from burngen.errors import ArgumentError
from tests.export.burn_models import CASES, floats
from tests.export.config_models import (
    Config,
    TaggerConfig,
    TowerConfig,
    Trap,
    TrapConfig,
    Wave,
    WaveConfig,
)


def source(model, folder, *inputs, **options):
    text = (export.to_burn(model, folder, *inputs, **options) / "src/lib.rs").read_text()
    return re.sub(r" (?=\.)", "", " ".join(text.split()))


def fixed(text):
    """The fields for which `init` asserts the exported value."""
    return set(re.findall(r'"(\S+) is fixed in this crate', text))


def test_constructors_do_pythons_arithmetic_on_the_config(tmp_path):
    text = source(TaggerConfig(11).init(), tmp_path)
    assert "(0..self.depth).map(|_| Mlp::new(self, device))" in text
    assert "LinearConfig::new(self.width, self.width / 2 + 1)" in text
    assert "(config.ratio * config.width as f64) as usize).with_bias(config.bias)" in text
    assert re.findall(r"assert!\( (.*?),", text) == [
        "self.width.is_multiple_of(2)",
        "self.width <= 512",
    ]
    assert fixed(text) == {"gated"}


def test_a_field_that_is_not_wholly_followed_is_fixed(tmp_path):
    text = source(Trap(TrapConfig()), tmp_path, floats(2, 4))
    assert fixed(text) == {"rounded", "period", "last", "logged", "baked"}


def test_a_table_that_python_computes_fixes_what_would_keep_it_from_loading(tmp_path):
    assert fixed(source(Wave(WaveConfig()), tmp_path)) == {"width", "period"}


def test_a_model_that_was_changed_after_its_config_built_it_follows_no_field(tmp_path):
    model = TaggerConfig(11).init()
    model.head = nn.Linear(8, 2, bias=False)
    text = source(model, tmp_path)
    assert fixed(text) == set(TaggerConfig(11).to_dict())
    assert "head: LinearConfig::new(8, 2).with_bias(false)" in text


def test_python_rebuilds_the_model_from_the_weights_file(tmp_path):
    config = Config(TowerConfig(3), widths=(2,), labels={1: "a"})
    model = config.init()
    file = export.to_burn(model, tmp_path, config=config) / "model.bpk"
    assert Config.load(file) == config
    assert Config.load(file).init().load_file(file)(floats(2, 4)).tolist() == (
        model(floats(2, 4)).tolist()
    )


def test_trying_other_configs_takes_no_random_draws(tmp_path):
    model = TaggerConfig(11).init()
    bg.seed(0)
    expected = Tensor.random((3,)).tolist()
    bg.seed(0)
    export.to_burn(model, tmp_path)
    assert Tensor.random((3,)).tolist() == expected


def test_config_must_be_a_config(tmp_path):
    with pytest.raises(ArgumentError, match=r"config= takes an instance of a @bg\.config"):
        export.to_burn(nn.Linear(2, 2), tmp_path, config={"width": 2})


@bg.module
class Window(bg.Module):
    qkv: nn.Linear
    table: Param
    heads: int
    scale: float

    def __init__(self, dim, size, heads):
        d_head = dim // heads
        self.heads, self.scale = heads, d_head**-0.5
        self.qkv = nn.Linear(dim, 3 * dim)
        self.table = Param(Tensor.zeros((2 * size - 1, size)))


def test_a_constructor_has_the_parameters_of_init(tmp_path):
    text = source(nn.Sequential(Window(8, 3, 2), Window(18, 3, 3)), tmp_path)
    assert "fn new(dim: usize, heads: usize, device: &Device)" in text
    assert "LinearConfig::new(dim, 3 * dim)" in text
    assert "scale: f64::powf((dim / heads) as f64, -0.5)" in text
    assert "vec![Window::new(8, 2, device), Window::new(18, 3, device)]" in text


def test_a_struct_that_would_need_too_many_parameters_is_written_as_a_literal(tmp_path):
    text = source(CASES["unalike"]().model, tmp_path)
    assert "Unalike { a: LinearConfig::new(4, 5)" in text
    assert "Unalike::new" not in text
    assert "#![allow" not in text


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_file_keeps_its_mode(tmp_path):
    case = CASES["constants"]()
    written = files(case.export(tmp_path))
    for path in written:
        path.chmod(0o640)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in written}
    case.export(tmp_path)
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in written} == modes


def test_an_interrupt_at_any_file_leaves_the_old_crate(tmp_path, monkeypatch):
    old, new = nn.Sequential(nn.Linear(4, 2)), nn.Sequential(nn.Linear(4, 3))
    count = len(files(export.to_burn(new, tmp_path, floats(2, 4))))
    before, replace = files(export.to_burn(old, tmp_path, floats(2, 4))), os.replace
    left = 0

    def interrupted(source, target):
        nonlocal left
        left -= target in before
        if left == -1:
            left -= 1
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    for at in range(count):
        left = at
        with pytest.raises(KeyboardInterrupt):
            export.to_burn(new, tmp_path, floats(2, 4))
        assert files(tmp_path) == before
