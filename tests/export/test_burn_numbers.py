"""Which numbers the Rust follows, and in which types. tests/interop runs the models in Burn."""

import math
import re

import pytest

import burngen as bg
from tests.export.burn_models import sequences
from tests.export.number_models import MODELS


@pytest.fixture
def rust(tmp_path):
    def source(build):
        with bg.use_backend("numpy"):
            return (build().export(tmp_path / "net") / "src/lib.rs").read_text(encoding="utf-8")

    return source


@pytest.mark.parametrize("name", MODELS)
def test_there_is_no_numbered_copy(rust, name):
    assert not re.findall(r"(?:struct|fn) [A-Za-z_]+\d", rust(MODELS[name]))


def test_a_field_that_is_negative_in_one_module_is_signed_in_all(rust):
    source = rust(MODELS["mixed_signs"])
    assert "pub k: i64" in source
    assert "(self.k + 1).div_euclid(2)" in source


def test_a_string_chooses_among_several_branches(rust):
    assert '} else if self.mode == "mean" {' in rust(MODELS["three_modes"])


def test_an_inner_method_is_private_if_it_may_depend_on_what_it_was_given(rust):
    source = rust(MODELS["mixed_arguments"])
    assert re.findall(r"(?m)^    fn (\w+)", source) == ["forward", "first", "mean", "logged"]
    assert "pub fn paired" in source


@bg.module
class Inner(bg.Module):
    def forward(self, x, n):
        return x * n


@bg.module
class Computing(bg.Module):
    k: int
    function: object
    inner: Inner

    def forward(self, x):
        return self.inner(x, self.function(self.k)) + self.k


@pytest.mark.parametrize(
    "function",
    [
        lambda k: 2 + len(range(k // 16)),
        lambda k: 2 + (k >> 4),
        lambda k: 2 + math.floor(0.05 * k),
        lambda k: 7 % (2 * k - 1),  # At 0, Rust's remainders differ from Python's.
        lambda k: 2 ** (k - 1),  # At 0, it is a fraction.
    ],
)
def test_a_field_is_private_if_the_rust_would_be_wrong_for_a_far_value(rust, function):
    assert "    k: usize" in rust(lambda: sequences(Computing(4, function, Inner())))


def test_a_difference_of_a_field_is_passed_with_its_sign(rust):
    source = rust(lambda: sequences(Computing(4, lambda k: k - 1, Inner())))
    assert "pub k: usize" in source
    assert "self.inner.forward(x, self.k as i64 - 1)" in source
