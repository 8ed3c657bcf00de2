"""The Rust of the examples, as generated/rust has it. `make generate` runs this to rewrite it."""

import importlib.util
import sys
from unittest.mock import Mock

import pytest

import burngen as bg
from burngen import Param, Tensor, nn
from burngen.export.burn.crate import crate
from burngen.export.burn.request import Request
from tests.codegen.project import ROOT
from tests.export.burn_models import SEQUENCE, Case, floats, sequences, tokens

FOLDER = ROOT / "generated" / "rust"
# The classes need none of these, and the dev extra does not install them all.
UNNEEDED = [
    "huggingface_hub",
    "tokenizers",
    "tokenizers.decoders",
    "PIL",
    "sklearn.datasets",
    "sklearn.model_selection",
]


def example(name):
    spec = importlib.util.spec_from_file_location(f"reviewed_{name}", ROOT / f"examples/{name}.py")
    sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        for package in UNNEEDED:
            patch.setitem(sys.modules, package, Mock())
        if name == "chat":
            patch.setitem(sys.modules, "llama", example("llama"))
        spec.loader.exec_module(loaded)
    return loaded


def mlp():
    model = example("demo").Mlp([nn.Linear(4, 8), nn.Linear(8, 3)], Param(floats(3)))
    return Case(model, {"x": floats(2, 4)})


def conv_net():
    model = example("demo").ConvNet()
    model(floats(6, 1, 8, 8) + 1)  # Gives the norms statistics of their own.
    return Case(model, {"x": floats(2, 1, 8, 8)})


def gpt2(model=None):
    return sequences(model or example("gpt2").Gpt2(), tokens=tokens(50257))


def smollm2():
    """The chat example's default model, with random weights."""
    llama = example("llama")
    sizes = {"num_key_value_heads": 3, "max_position_embeddings": 8192, "rms_norm_eps": 1e-5}
    options = {"tie_word_embeddings": True, "rope_parameters": llama.RopeConfig(rope_theta=1e5)}
    return llama.Llama(llama.LlamaConfig(49152, 576, 1536, 30, 9, **sizes, **options))


def chat(model=None):
    model = model or smollm2()
    inputs = {"tokens": tokens(49152), "cache": model.new_cache(2, 16)}
    return Case(model, inputs, {"tokens": SEQUENCE}, {"method": ["forward", "next_logits"]})


def translate(model=None):
    model, source = model or example("translate").T5(), tokens(32128)
    encoded = model.encode(source)
    pairs = zip(model.decoder.block, model.project(encoded), strict=True)
    cache = [(block.own.mha.new_cache(2, 300), projected) for block, projected in pairs]
    inputs = {"source": source, "target": source[:, :3], "encoded": encoded, "cache": cache}
    axes = {0: "batch", 1: "source"}
    dynamic = {"source": axes, "encoded": axes, "target": SEQUENCE}
    dynamic |= {f"cache.{at}.1": {0: "batch", 2: "source"} for at in range(len(cache))}
    return Case(model, inputs, dynamic, {"method": ["forward", "encode", "project", "decode"]})


def resnet(model=None):
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    return Case(model or example("resnet").ResNet18(), {"x": floats(2, 3, 40, 48)}, axes)


def minilm(model=None):
    padding = Tensor([[False] * 5, [False, False, False, True, True]])
    inputs = {"tokens": tokens(30522), "padding": padding}
    return Case(model or example("minilm").MiniLm(), inputs, dict.fromkeys(inputs, SEQUENCE))


def unet():
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    return Case(example("unet").Config().init(), {"x": floats(2, 1, 13, 11)}, axes)


EXAMPLES = {
    build.__name__: build for build in (mlp, conv_net, unet, gpt2, chat, translate, resnet, minilm)
}


def source(name):
    with bg.use_backend("numpy"):
        case = EXAMPLES[name]()
    made = crate(case.model, name, Request(case.inputs, case.dynamic, **case.options))
    return made.files["src/lib.rs"]


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in EXAMPLES:
        (FOLDER / f"{name}.rs").write_bytes(source(name))
