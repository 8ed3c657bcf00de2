import tracemalloc

import numpy as np
import pytest

from burngen import Tensor
from burngen.nn import functional as F

pytestmark = pytest.mark.pretrained

PROSE = (
    "The river rises in the hills north of the town and flows south to the sea. In the spring, "
    "when the snow melts, the water often covers the fields on both sides. The people who live "
    "there have built their houses on higher ground, and most of them keep a small boat in "
    "the garden."
)


@pytest.fixture(scope="module")
def gpt2(example):
    return example("gpt2")


@pytest.fixture(scope="module")
def on_numpy(gpt2):
    return gpt2.load()


@pytest.fixture(scope="module")
def expected(fixtures):
    return np.load(fixtures / "pretrained" / "distilgpt2.npz")


def test_logits_and_greedy_tokens(backend, gpt2, expected):
    model, prompt = gpt2.load(), expected["input_ids"].ravel().tolist()
    assert model.devices() == [backend]
    logits = model(Tensor([prompt]))[0, -1]
    np.testing.assert_allclose(logits, expected["last_logits"].ravel(), rtol=0, atol=2e-3)
    assert [*prompt, *gpt2.generate(model, prompt, 24)] == expected["greedy_ids"].ravel().tolist()


def test_the_head_is_the_embedding(on_numpy):
    assert on_numpy.head is on_numpy.wte.weight
    assert on_numpy.num_params() == 81_912_576


def test_one_trace_serves_all_positions(jax, gpt2, on_numpy, monkeypatch):
    traced, features = [], gpt2.Gpt2.features

    def counted(self, tokens, cache):
        traced.append(tokens.shape)
        return features(self, tokens, cache)

    monkeypatch.setattr(gpt2.Gpt2, "features", counted)
    assert len(list(gpt2.generate(on_numpy.to_device("jax"), [464, 3290, 318], 9))) == 9
    assert traced == [(1, 3), (1, 1)]


def test_int8_is_nearly_as_good(backend, gpt2, on_numpy):
    tokens = Tensor([gpt2.load_tokenizer().encode(PROSE).ids])
    small = gpt2.load(int8=True)
    exact, rough = (model(tokens[:, :-1])[0] for model in (on_numpy.to_device(backend), small))
    losses = [F.cross_entropy(logits, tokens[0, 1:]).item() for logits in (exact, rough)]
    assert losses[1] < losses[0] + 0.1
    assert (exact.argmax(1) == rough.argmax(1)).mean().item() > 0.8

    prompt = tokens[0, :8].tolist()
    continued = list(gpt2.generate(small, prompt, 6))
    assert small(Tensor([prompt + continued[:-1]]))[0, 7:].argmax(1).tolist() == continued
    assert small.head is small.wte.weight


def test_int8_weights_stay_int8_while_decoding(gpt2):
    tracemalloc.start()
    try:
        small = gpt2.load(int8=True)
        tracemalloc.reset_peak()
        list(gpt2.generate(small, [464, 3290, 318], 2))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.25 < peak / (4 * small.num_params()) < 0.33


def test_the_command(gpt2, expected, run_example):
    tokenizer = gpt2.load_tokenizer()
    prompt, whole = (
        tokenizer.decode(expected[name].ravel().tolist()) for name in ("input_ids", "greedy_ids")
    )
    assert run_example("gpt2", prompt, "--tokens=24", "--temperature=0") == f"{whole}\n"
