"""Every operation and layer, alone and in random programs, against Python in onnxruntime."""

import pytest

from tests.export.cases import CASES
from tests.export.onnx_support import assert_program_matches, operators
from tests.export.programs import random_program, single


@pytest.mark.parametrize("case", CASES)
def test_a_line_matches_python(case, tmp_path):
    assert_program_matches(single(case), tmp_path)


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 150))]
)
def test_a_random_program_matches_python(seed, tmp_path):
    assert_program_matches(random_program(seed), tmp_path, tol=5e-4)


@pytest.mark.parametrize(
    ("arguments", "is_fused"),
    [("7, mode='bilinear'", True), ("None, 2", True), ("7", False), ("None, 1.5, 'cubic'", False)],
)
def test_resize_serves_where_it_places_the_samples_alike(arguments, is_fused, tmp_path):
    assert_program_matches(single(f"F.interpolate(image, {arguments})"), tmp_path)
    assert ("Resize" in operators(tmp_path / "net.onnx")) == is_fused
