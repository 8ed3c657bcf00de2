import numpy as np
import pytest

from burngen import Tensor
from tests.pretrained import references

pytestmark = pytest.mark.pretrained
EXPECTED = references.stored("chat")


@pytest.fixture(scope="module")
def chat(example):
    return example("chat")


def test_the_prompt_is_the_models_template(chat):
    assert chat.load_tokenizer().encode(chat.as_prompt(references.TURNS)).ids == EXPECTED["prompt"]


def test_logits_and_greedy_tokens(backend, chat):
    model, prompt, greedy = chat.load(), EXPECTED["prompt"], EXPECTED["greedy"]
    assert model.devices() == [backend]
    logits = model(Tensor([prompt + greedy]))[0].numpy()
    np.testing.assert_allclose(references.sample(logits), EXPECTED["logits"], rtol=0, atol=2e-3)
    assert list(chat.generate(model, prompt, len(greedy))) == greedy


def test_every_logit_matches_transformers(chat):
    pytest.importorskip("transformers", reason="transformers is not installed")
    prompt, greedy, expected = references.chat()
    np.testing.assert_allclose(chat.load()(Tensor([prompt + greedy]))[0], expected, 0, 2e-3)


def test_a_batch_gives_each_prompt_its_own_tokens(chat):
    model, count = chat.load(), 8
    short = chat.load_tokenizer().encode(chat.as_prompt(["Tell me a story."])).ids
    steps = list(chat.generate_batch(model, [short, EXPECTED["prompt"]], count))
    assert [step[0] for step in steps] == list(chat.generate(model, short, count))
    assert [step[1] for step in steps] == EXPECTED["greedy"][:count]


def test_the_command_answers_in_the_files_dtype(run_example):
    command = "chat", "--keep-dtype", "--tokens", "7", "What is the capital of France?"
    assert run_example(*command) == "The capital of France is Paris.\n"


def test_the_command(run_example):
    answer = run_example("chat", "What is the capital of France?")
    assert answer == "The capital of France is Paris.\n"
