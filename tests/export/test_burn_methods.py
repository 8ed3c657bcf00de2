"""How the methods of a crate read. tests/interop/test_shipped.py runs them in real Burn."""

import functools
import re
from dataclasses import replace

import pytest

from burngen.errors import ArgumentError
from burngen.export.burn.crate import crate
from burngen.export.burn.request import Request
from tests.export.shipped_models import CASES


def written(case):
    made = crate(case.model, "net", Request(case.inputs, case.dynamic, **case.options))
    return " ".join(made.files["src/lib.rs"].decode().split())


@functools.cache
def rust(name):
    return written(CASES[name]())


@pytest.mark.parametrize("name", CASES)
def test_nothing_has_a_numbered_copy_or_an_allow(name):
    assert not re.search(r"#!\[allow|fn \w+_\d\(|struct \w+\d ", rust(name))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("rings", "fn forward(&self, x: Tensor<3>, gain: f64, weights: Option<Tensor<1>>)"),
        ("rings", "if self.turn > 0 {"),
        ("rings", "1.0 / (width as f64).sqrt()"),
        ("rings", "turn: usize, factor: f64, weights: Option<Tensor<1>>, }"),
        (
            "stream",
            "pasts: &[(Tensor<4>, Tensor<4>)], ) -> (Tensor<3>, Vec<(Tensor<4>, Tensor<4>)>)",
        ),
        ("stream", "for (step, past) in self.steps.iter().zip(pasts) {"),
        ("stream", "let (old_k, old_v) = past;"),
        ("stream", "width / self.heads"),
        ("stream", 'assert!(length <= 9, "too many tokens");'),
        ("stream", "assert_eq!(pasts.len(), self.config.depth,"),
        ("speaker", "pub fn step(&self, tokens: Tensor<2, Int>, cache: &mut [AttentionCache])"),
        ("speaker", "self.layers.iter().zip(cache.iter_mut())"),
        ("levels", "for conv in stage { x = conv.forward(x); } levels.push(x.clone());"),
        ("knobs", ".clamp(-self.limit, 4.0 * self.limit)"),
        ("pupil", "self.teacher.forward(x.clone()).tanh().detach()"),
        ("pupil", "pub fn fresh(&self, device: &Device) -> Tensor<2>"),
    ],
)
def test_the_code_is_as_a_person_would_write_it(name, code):
    assert code in rust(name)


@pytest.mark.parametrize(
    "code",
    [
        "/// How many places the channels move. turn: usize,",
        "// Only a turned ring is weighted. let x = if self.turn > 0 {",
        "// Undoes the shrinking. ",
        "// The narrow ones go first. for ring in &self.narrow {",
    ],
)
def test_a_comment_comes_along_once(code):
    assert code in rust("rings")
    assert rust("rings").count(code.partition(".")[0]) == 1


def test_a_number_is_public_only_if_the_rust_follows_it():
    fields = "pub best: usize, pub groups: usize, pub limit: f64, rounded: f64, switch: usize,"
    assert fields in rust("knobs")
    assert "pub fn forward(&self, x: Tensor<2>, heat: f64) ->" in rust("knobs")


def test_init_fixes_nothing_that_the_inputs_can_follow():
    assert "is fixed in this crate" not in rust("stream")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"options": {"method": []}}, "a name or a list of names"),
        ({"options": {"method": ["forward", "speak"]}}, "has no method 'speak'"),
        ({"options": {"method": ["forward"]}}, "takes 'cache'"),
        ({"dynamic": {"words": {0: "batch"}}}, "takes 'words'"),
    ],
)
def test_a_bad_list_of_methods_is_named(change, words):
    with pytest.raises(ArgumentError, match=words):
        written(replace(CASES["speaker"](), **change))
