import numpy as np
import pytest

from burngen import Tensor
from tests.pretrained import references

pytestmark = pytest.mark.pretrained
EXPECTED = references.stored("translate")


@pytest.fixture(scope="module")
def t5(example):
    return example("translate")


def test_logits_and_greedy_tokens(backend, t5):
    model, source, greedy = t5.load(), EXPECTED["prompt"], EXPECTED["greedy"]
    assert model.devices() == [backend]
    logits = model(Tensor([source]), Tensor([[t5.START, *greedy]]))[0].numpy()
    np.testing.assert_allclose(references.sample(logits), EXPECTED["logits"], rtol=0, atol=2e-3)
    assert [*t5.generate(model, source, 300), t5.END] == greedy


def test_every_logit_matches_transformers(t5):
    pytest.importorskip("transformers", reason="transformers is not installed")
    source, greedy, expected = references.translate()
    logits = t5.load()(Tensor([source]), Tensor([[t5.START, *greedy]]))[0]
    np.testing.assert_allclose(logits, expected, rtol=0, atol=2e-3)


def test_the_command(run_example):
    assert run_example("translate", "The house is wonderful.") == "Das Haus ist wunderbar.\n"
