"""An inf or a nan at a hidden key stays from its query in ONNX, and guards stand only if needed."""

import numpy as np
import pytest

import burngen as bg
from burngen import export
from burngen.export.capture import capture
from burngen.export.leaks import exposed
from tests.export.hidden_keys import PROGRAMS, UNGUARDED
from tests.export.onnx_support import assert_program_matches
from tests.export.programs import Program


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize("result", PROGRAMS)
def test_it_reaches_only_the_queries_that_see_it(result, opset, tmp_path):
    program = PROGRAMS[result]
    with bg.use_backend("numpy"):
        is_finite = np.isfinite(program.model(tmp_path).valid()(**program.inputs()).numpy())
    assert is_finite.all(-1).any()
    assert not is_finite.all()
    assert_program_matches(program, tmp_path, opset=opset)


@pytest.mark.parametrize(
    ("made", "is_exposed"),
    [
        ("words", False),
        ("self.rms_norm(words) ** 3 / 2", False),
        ("words + (x > 0)", False),
        ("words + x", True),
        ("words / words.sum(-1, keepdims=True)", True),
        ("abs(words).log()", True),
        ("abs(words) ** -0.5", True),
        ("words.mask_fill(words > 9, math.nan)", True),
        ("words + Tensor([0, 0, 0, 0, 0, math.inf])", True),
    ],
)
def test_what_may_bring_one_to_attention(made, is_exposed, tmp_path):
    lines = "words = self.embedding(abs(i[..., 0]))", f"return self.mha({made}, causal=True)"
    program = Program(lines)
    graph = capture(program.model(tmp_path), program.inputs(), dynamic=program.dynamic)
    assert bool(exposed(graph)) == is_exposed


@pytest.mark.parametrize("program", UNGUARDED, ids=lambda program: program.lines[-1])
def test_a_model_of_tokens_keeps_burns_own_layers(program, tmp_path):
    model = program.model(tmp_path)
    crate = export.to_burn(model, tmp_path / "net", program.inputs(), dynamic=program.dynamic)
    assert (crate / "src/lib.rs").read_text().count("pub struct") == 1
