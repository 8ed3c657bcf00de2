"""The chat example on a tiny random Llama. test_chat_in_transformers.py has the reference."""

import json

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor
from tests.export.decoders import LLAMA, tiny_llama
from tests.export.reviewed_rust import example

PROMPTS = [[7], [5, 9, 11, 3, 8, 2, 40, 1, 30], [4, 4, 6]]


@pytest.fixture
def chat(monkeypatch):
    module = example("chat")
    monkeypatch.setattr(module, "CHUNK", 4)
    monkeypatch.setattr(module, "SLOTS", 32)
    return module


def rows(steps):
    steps = list(steps)
    return [[step[row] for step in steps if row in step] for row in range(len(PROMPTS))]


def uncached(model, prompt, count):
    """Greedy tokens with no cache, padding or chunk."""
    with bg.use_backend("numpy"):
        model, tokens = model.to_device("numpy"), list(prompt)
        for _ in range(count):
            tokens.append(model(Tensor([tokens]))[0, -1].argmax().item())
    return tokens[len(prompt) :]


def test_each_row_of_a_batch_gives_its_own_tokens_until_its_own_end(backend, chat):
    model = tiny_llama(max_position_embeddings=17)  # The longest row fills it.
    expected = [uncached(model, prompt, 8) for prompt in PROMPTS]
    assert rows(chat.generate_batch(model, PROMPTS, 8)) == expected
    ends = [expected[0][2], expected[1][5]]
    model.config = model.config.from_dict(model.config.to_dict() | {"eos_token_id": ends})
    cut = [
        row[: min([row.index(end) for end in ends if end in row], default=8)] for row in expected
    ]
    assert rows(chat.generate_batch(model, PROMPTS, 8)) == cut
    assert len(set(map(len, cut))) > 1


def test_a_conversation_compiles_two_programs_for_each_size_of_cache(jax, chat, monkeypatch):
    model, traced = tiny_llama(), []
    next_logits = type(model).next_logits

    def counted(self, tokens, cache, padding):
        traced.append((tokens.shape[1], cache[0].capacity))
        return next_logits(self, tokens, cache, padding)

    monkeypatch.setattr(type(model), "next_logits", counted)
    for length in (1, 4, 7, 13, 22, 28, 33, 47):
        prompt = [at * 7 % 50 for at in range(length)]
        assert list(chat.generate(model, prompt, 3)) == uncached(model, prompt, 3)
    assert traced == [(4, 32), (1, 32), (4, 128), (1, 128)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_padded_batch_runs_in_half_precision(backend, chat, dtype):
    model = tiny_llama(num_hidden_layers=1)
    half, padding = model.map(lambda x: x.astype(dtype)), np.arange(4) < np.array([[2], [0]])
    tokens = np.array([[0, 0, 7], [4, 5, 6]], np.int32)
    logits, exact = (chat.reader(one, padding)(tokens).numpy() for one in (half, model))
    assert logits.dtype == dtype
    np.testing.assert_allclose(logits.astype("float32"), exact, atol=abs(exact).max() / 20)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 1, "top_k": 99}, [1, 4, 2, 3]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 1, "top_k": 3}, [0, 4, 2, 3]),
        ({"temperature": 1, "top_p": 0.6}, [0, 4, 0, 3]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
    ],
)
def test_draws_follow_their_probabilities(backend, chat, options, expected):
    logits = Tensor(np.log([[1, 4, 2, 3]] * 4000))
    drawn = chat.choose(logits, chat.Sampling(**options)).numpy()
    shares = np.bincount(drawn, minlength=4) / 4000
    np.testing.assert_allclose(shares, np.divide(expected, sum(expected)), rtol=0.25)


def test_a_key_repeats_the_draws_and_leaves_the_global_stream_alone(backend, chat):
    model = tiny_llama(num_hidden_layers=1)

    def drawn(seed):
        with bg.use_key(seed):
            return rows(chat.generate_batch(model, PROMPTS, 4, chat.Sampling(50.0)))

    first = drawn(1)
    bg.seed(5)
    assert drawn(1) == first != drawn(2)
    after = Tensor.random((3,)).tolist()
    bg.seed(5)
    assert Tensor.random((3,)).tolist() == after


def test_bad_requests_are_refused(chat):
    model = tiny_llama(max_position_embeddings=8)
    for call, words in [
        (lambda: next(chat.generate(model, [1] * 6, 3)), r"6 \+ 3 tokens do not fit in 8"),
        (lambda: next(chat.generate_batch(model, [[1], []], 3)), "one or more tokens"),
        (lambda: next(chat.generate_batch(model, [], 3)), "one or more prompts"),
        (lambda: chat.load("./missing"), "missing is neither a folder nor a name"),
        (lambda: chat.Sampling(-1), "temperature=-1"),
        (lambda: chat.Sampling(1, top_k=0), "top_k=0"),
        (lambda: chat.Sampling(1, top_p=0), "top_p=0"),
        (lambda: chat.Sampling(top_p=0.9), "need a temperature"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "gpt2", "hidden_size": None}, "model_type='gpt2'"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"sliding_window": 8}, "sliding_window=8"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"quantization_config": {"bits": 4}}, "quantization_config="),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_type.*dynamic"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "rope_type.*yarn"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor: unknown"),
        ({"rope_scaling": {"rope_type": "linear"}}, "linear needs factor"),
    ],
)
def test_a_setting_that_the_example_lacks_is_refused_by_name(chat, tmp_path, settings, words):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | settings))
    with pytest.raises((bg.LoadingError, ValueError), match=words):
        chat.load(tmp_path)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "has no chat template"),
        ("{{ raise_exception('No users.') }}", "refuses this conversation: No users."),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_a_template_that_cannot_serve_is_an_error(chat, tmp_path, template, words):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    with pytest.raises(Exception, match=words):
        chat.as_prompt(["Hello"], tmp_path)


def test_a_models_text_stays_text(chat):
    assert chat.printable("é\t\x1b[2J\r\x9b\u202e\n") == "é\t\\x1b[2J\\r\\x9b\\u202e\n"
