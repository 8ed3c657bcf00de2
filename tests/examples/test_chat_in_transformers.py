"""The chat example against transformers, on tiny random Llamas that transformers saves."""

import importlib
import io
import json
import sys

import numpy as np
import pytest

from burngen import Tensor
from tests.export.decoders import LLAMA
from tests.support import assert_close

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
# What differs from LLAMA. The heads of 16 have frequencies in all three of Llama 3's bands.
CONFIGS = {
    "tied": {},
    "untied": {"tie_word_embeddings": False, "num_key_value_heads": None, "rms_norm_eps": 0.1},
    "biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 8},
    "linear": {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 50.0}},
    "llama3": {"rope_parameters": LLAMA3 | {"rope_theta": 500.0}, "head_dim": 16},
}
PROMPTS = [[7], [5, 9, 11, 3, 8, 2, 40, 1, 30, 17, 21], [4, 4, 6]]
TEMPLATE = """\
{{ bos_token }}
{% for message in messages %}
    {% if tools is not none %}{% break %}{% endif %}
    {{ 'w3' if message.role == 'user' else 'w4' }} {{ message['content'] | trim }} {{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}w4{% endif %}
"""


@pytest.fixture
def chat(example):
    """Imported anew, since `bg.jit` warns of a function that has been traced for many models."""
    return importlib.reload(example("chat"))


def saved(folder, settings, dtype=torch.float32, **options):
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(LLAMA | settings))
    for name, weight in model.named_parameters():  # Biases and norms start as zeros and ones.
        torch.nn.init.normal_(weight, 1 if "norm" in name else 0, 0.3)
    model.to(dtype).save_pretrained(folder, **options)
    return model.eval()


def greedy(model, prompt, count):
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return tokens[0, len(prompt) :].tolist()


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def assert_same_logits(ours, theirs):
    with torch.no_grad():
        expected = theirs(torch.tensor([PROMPTS[1]])).logits
    assert_close(ours(Tensor([PROMPTS[1]])), expected, tol=1e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_and_a_greedy_batch(backend, chat, tmp_path, name):
    theirs = saved(tmp_path, CONFIGS[name], max_shard_size="10KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    ours = chat.load(tmp_path)
    steps = list(chat.generate_batch(ours, PROMPTS, 6))
    for row, prompt in enumerate(PROMPTS):
        assert [step[row] for step in steps] == greedy(theirs, prompt, 6)
    assert_same_logits(ours, theirs)


@pytest.mark.parametrize("scaling", [None, {"type": "linear", "factor": 3.0}, LLAMA3])
def test_rope_settings_as_transformers_4_writes_them(chat, tmp_path, scaling):
    saved(tmp_path, {"head_dim": 16})
    old = LLAMA | {"head_dim": 16, "rope_theta": 500, "rope_scaling": scaling}
    (tmp_path / "config.json").write_text(json.dumps(old))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_same_logits(chat.load(tmp_path), theirs)


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_any_of_several_tokens_ends_a_turn(chat, tmp_path, file):
    tokens = greedy(saved(tmp_path, CONFIGS["untied"]), PROMPTS[1], 6)
    edit(tmp_path / file, lambda data: data | {"eos_token_id": [99, tokens[2]]})
    assert tokens[2] not in tokens[:2]
    assert list(chat.generate(chat.load(tmp_path), PROMPTS[1], 6)) == tokens[:2]


def test_the_files_dtype_is_kept_on_request(backend, chat, tmp_path):
    theirs = saved(tmp_path, CONFIGS["biases"], torch.bfloat16)
    ours, tokens = chat.load(tmp_path, keep_dtype=True), np.array([PROMPTS[1]], np.int32)
    with torch.no_grad():
        expected = theirs.float()(torch.tensor(tokens)).logits[:, -1]
    logits = chat.reader(ours, np.zeros(tokens.shape, bool))(tokens)
    assert_close(logits, expected, dtype="bfloat16", tol=0.1)


def saved_tokenizer(folder, **options):
    """Like Llama's, it starts each text with the token that its template writes too."""
    words = {"<s>": 0, "</s>": 1} | {f"w{at}": at for at in range(2, 50)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w2"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
    tokenizer.save_pretrained(folder, **options)
    return tokenizer


def templated(tokenizer, turns, **options):
    said = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(turns)]
    return tokenizer.apply_chat_template(said, add_generation_prompt=True, **options)


@pytest.mark.parametrize("template", [None, TEMPLATE, [{"name": "default", "template": TEMPLATE}]])
def test_the_prompt_is_the_folders_template(chat, tmp_path, template):
    theirs, turns = saved_tokenizer(tmp_path), [" w9 w8", "w7", "w6 "]
    if template:
        (tmp_path / "chat_template.jinja").unlink()
        old = {"chat_template": template, "bos_token": {"__type": "AddedToken", "content": "<s>"}}
        edit(tmp_path / "tokenizer_config.json", lambda data: data | old)
    prompt = chat.as_prompt(turns, tmp_path)
    assert prompt == templated(theirs, turns, tokenize=False)
    assert chat.load_tokenizer(tmp_path).encode(prompt).ids == templated(theirs, turns)["input_ids"]


def test_the_command(chat, tmp_path, monkeypatch, capsys):
    model, tokenizer = saved(tmp_path, CONFIGS["untied"]), saved_tokenizer(tmp_path)

    def run(*arguments):
        command = ["chat.py", "--model", str(tmp_path), "--tokens", "5", *arguments]
        monkeypatch.setattr(sys, "argv", command)
        chat.main()
        return capsys.readouterr().out

    def answer(*turns):
        tokens = greedy(model, templated(tokenizer, turns)["input_ids"], 5)
        return tokenizer.decode(tokens, skip_special_tokens=True)

    first, questions = answer("w9"), ("w9", "w8 w7 w6")
    assert run(*questions) == run(*questions, "--onnx") == f"{first}\n\n{answer(questions[1])}\n"
    monkeypatch.setattr(sys, "stdin", io.StringIO("w9\nw8\n"))
    assert run() == f"{first}\n{answer('w9', first, 'w8')}\n"
    drawn = [run("w9", "--temperature", "3", "--top-k", "20", "--seed", seed) for seed in "112"]
    assert drawn[0] == drawn[1] != drawn[2]
    edit(tmp_path / "config.json", lambda data: data | {"model_type": "mistral"})
    with pytest.raises(SystemExit, match="model_type='mistral'"):
        run("w9")
