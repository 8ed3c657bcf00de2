"""A tiny Llama, and greedy decoding through the translation example's exported methods."""

import numpy as np

from burngen import Tensor, export
from tests.export.onnx_support import session_of
from tests.export.reviewed_rust import example

LLAMA = {
    "model_type": "llama",
    "vocab_size": 50,
    "hidden_size": 24,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
    "eos_token_id": None,
}


def tiny_llama(**settings):
    """Its weights are scaled up, since a new model with a tied head only repeats its last token."""
    llama = example("llama")
    model = llama.Llama(llama.LlamaConfig.from_dict(LLAMA | settings, strict=False))
    return model.map(lambda x: x * 8 if x.ndim == 2 and 50 not in x.shape else x).valid()


def translator(t5, model, folder, capacity):
    """A function from source tokens to the translation's, which runs in onnxruntime alone."""
    source = Tensor([[3, 4, 1]])
    memory = model.encode(source)
    cache = [
        (block.own.mha.new_cache(1, capacity), projected)
        for block, projected in zip(model.decoder.block, model.project(memory), strict=True)
    ]
    projections = {f"cache.{at}.1": {2: "source"} for at in range(len(cache))}
    methods = {
        "encode": ({"source": source}, {"source": {1: "source"}}),
        "project": ({"encoded": memory}, {"encoded": {1: "source"}}),
        "decode": ({"target": source, "cache": cache}, {"target": {1: "new"}} | projections),
    }
    encode, project, decode = (
        session_of(export.to_onnx(model, folder / f"{name}.onnx", x, dynamic=axes, method=name))
        for name, (x, axes) in methods.items()
    )
    past = [each.name.removeprefix("present.") for each in decode.get_outputs()[1:]]

    def translate(tokens, start=(t5.START,)):
        (memory,) = encode.run(None, {"source": np.array([tokens], np.int32)})
        names = (f"cache.{at}.1.{part}" for at in range(len(cache)) for part in (0, 1))
        feed = dict(zip(names, project.run(None, {"encoded": memory}), strict=True))
        feed |= dict.fromkeys(past, feed["cache.0.1.0"][:, :, :0])
        target, found = list(start), list(start[1:])
        while len(found) < capacity:
            logits, *present = decode.run(None, feed | {"target": np.array([target], np.int32)})
            if (target := [int(logits[0, -1].argmax())]) == [t5.END]:
                break
            feed |= zip(past, present, strict=True)
            found += target
        return found

    return translate
