import numpy as np
import pytest

from burngen import Tensor
from tests.support import assert_close

pytestmark = pytest.mark.pretrained


def test_embeddings(backend, example, fixtures):
    expected, model = np.load(fixtures / "pretrained" / "minilm.npz"), example("minilm").load()
    assert model.devices() == [backend]
    vectors = model(Tensor(expected["input_ids"]), Tensor(expected["attention_mask"]) == 0)
    np.testing.assert_allclose(vectors, expected["embeddings"], rtol=0, atol=1e-4)


def test_padding_changes_nothing(example):
    minilm = example("minilm")
    model = minilm.load()
    together = minilm.embed(model, ["Rain.", "word " * 600])
    assert_close(together[:1], minilm.embed(model, ["Rain."]))


def test_the_command_needs_neither_jax_nor_pytorch(run_example, tmp_path):
    for name in ("jax", "torch"):
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    query, best, *_ = run_example("minilm").splitlines()
    assert query == "How do I keep bread fresh?"
    assert best.endswith("A loaf lasts longer in a paper bag.")
