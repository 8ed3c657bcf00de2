"""An AttentionCache among an export's inputs: its names, its uses, and what is refused."""

from typing import NamedTuple

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export, nn
from burngen.errors import ArgumentError
from burngen.export.capture import capture
from burngen.nn import functional as F
from tests.export.onnx_support import session_of
from tests.support import assert_close

CAPACITY = 6
STEPS = {"x": {0: "batch", 1: "new"}}


@bg.module
class Uses(bg.Module):
    """Each method is one way to use a cache. All take the same arguments."""

    encoder: nn.TransformerEncoder
    decoder: nn.TransformerDecoder
    table: nn.PositionalEncoding
    rotary: nn.RotaryEncoding

    def __init__(self):
        self.encoder = nn.TransformerEncoder(8, 8, 2, 1)
        self.decoder = nn.TransformerDecoder(8, 8, 2, 1)
        self.table, self.rotary = nn.PositionalEncoding(8), nn.RotaryEncoding(CAPACITY, 4)

    def encode(self, x, pad, cache):
        x = self.table(x, cache[0].position)
        return self.encoder(x, mask_pad=pad, causal=True, cache=cache)

    def decode(self, x, pad, cache):
        projected = self.decoder.project(x[:, :1])
        return self.decoder(x, target_mask_pad=pad, causal=True, cache=cache, projected=projected)

    def append(self, x, pad, cache):
        x = self.rotary(heads(x), cache[0].position)
        cache[0].append(x, x * 2)
        return F.attention(x, mask=pad[:, None, None], causal=True, cache=cache[0])

    def read(self, x, pad, cache):
        (own,), x = cache, heads(x)
        own.append(x, x * 2)
        unfilled = Tensor.arange(own.keys.shape[2]) >= own.position
        return F.attention(x, own.keys, own.values, mask=unfilled)

    def window(self, x, pad, cache):
        (own,), x = cache, heads(x)
        ago = own.position + Tensor.arange(x.shape[2])[:, None] - Tensor.arange(own.capacity)
        return F.attention(x, x, x, mask=(ago < 0) | (ago > 2), bias=ago * -0.5, cache=own)


def heads(x):
    return x.reshape(*x.shape[:2], 2, 4).swapaxes(1, 2)


def new_cache(batch=1, filled=0, capacity=CAPACITY):
    cache = nn.AttentionCache(batch, 2, capacity, 4)
    if filled:
        cache.append(*(Tensor.random((batch, 2, filled, 4)) for _ in range(2)))
    return cache


def step(batch, new):
    pad = np.arange(CAPACITY) < np.arange(batch)[:, None]  # Row `n` starts with `n` of padding.
    return {"x": Tensor.random((batch, new, 8)), "pad": Tensor(pad)}


def assert_decodes(path, method, columns=lambda filled: CAPACITY):
    """The file, fed its own outputs, follows Python from an empty cache to a full one."""
    session, cache = session_of(path), [new_cache(2)]
    names = ["cache.0.keys", "cache.0.values"]
    assert [one.name for one in session.get_outputs()] == [
        "output",
        *(f"present.{name}" for name in names),
    ]
    past = [np.zeros((2, 2, 0, 4), np.float32)] * 2
    for new in (2, 2, 1, 1):
        inputs = step(2, new)
        expected = method(**inputs, cache=cache)
        filled = int(cache[0].position)
        feed = {"x": inputs["x"].numpy(), "pad": inputs["pad"].numpy()[:, : columns(filled)]}
        found, *past = session.run(None, feed | dict(zip(names, past, strict=True)))
        assert_close(found, expected, tol=1e-4)
        assert_close(past[1], cache[0].values.numpy()[:, :, :filled], tol=1e-4)


@pytest.mark.parametrize("method", ["encode", "decode", "append", "read", "window"])
@pytest.mark.parametrize(("filled", "new"), [(0, 3), (2, 2), (CAPACITY - 1, 1)])
def test_a_decoder_follows_python_from_any_example(method, filled, new, tmp_path):
    with bg.use_backend("numpy"):
        model, cache = Uses().valid(), new_cache(1, filled)
        inputs, dynamic = step(1, new) | {"cache": [cache]}, STEPS | {"pad": {0: "batch"}}
        path = export.to_onnx(model, tmp_path / "net.onnx", inputs, dynamic=dynamic, method=method)
        assert int(cache.position) == filled
        assert_decodes(path, getattr(model, method))


def test_a_mask_with_a_label_needs_only_the_filled_columns(backend, tmp_path):
    model, inputs = Uses().valid(), step(2, 2) | {"cache": [new_cache(2, 2)]}
    dynamic = STEPS | {"pad": {0: "batch", 1: "columns"}}
    path = export.to_onnx(model, tmp_path / "net.onnx", inputs, dynamic=dynamic, method="append")
    assert_decodes(path, model.append, lambda filled: filled)
    with pytest.raises(Exception, match="fewer columns than the cache has keys"):
        assert_decodes(path, model.append, lambda filled: filled - 1)


def net(function):
    @bg.module
    class Net(bg.Module):
        def forward(self, x, cache):
            return function(x, cache)

    return Net()


def attend(x, cache):
    x = heads(x)
    return F.attention(x, x, x, causal=True, cache=cache)


def captured(function, cache, dynamic=STEPS, shape=(1, 3, 8)):
    return capture(net(function), {"x": Tensor.random(shape), "cache": cache}, dynamic=dynamic)


def keys_of(values):
    return {name: str(x.shape) for name, x in values.items() if name.endswith("keys")}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_cache_without_a_dtype_is_exported_in_the_models(dtype, tmp_path):
    mha = nn.MultiHeadAttention(8, 2, dtype=dtype)
    x, dynamic = Tensor.random((1, 3, 8), dtype=dtype), {"query": {1: "new"}}
    written = []
    for cache in (new_cache(), nn.AttentionCache(1, 2, CAPACITY, 4, dtype=dtype)):
        inputs, folder = {"query": x, "cache": cache}, tmp_path / str(len(written))
        graph = capture(mha, inputs, dynamic=dynamic)
        assert {one.dtype.name for one in (graph.inputs | graph.outputs).values()} == {dtype}
        crate = export.to_burn(mha, folder / "net", inputs, dynamic=dynamic)
        onnx = export.to_onnx(mha, folder / "net.onnx", inputs, dynamic=dynamic)
        written.append((onnx.read_bytes(), (crate / "src/lib.rs").read_bytes()))
    assert written[0] == written[1]


class Pair(NamedTuple):
    own: nn.AttentionCache
    cross: nn.AttentionCache


def test_caches_are_named_by_their_paths_and_those_as_full_share_a_label(backend):
    def both(x, cache):
        own, cross = cache["first"]
        return {"out": F.attention(attend(x, own), cache=cross), "cache": cache}

    graph = captured(both, {"first": Pair(new_cache(), new_cache(1, 2)), "idle": new_cache()})
    assert keys_of(graph.inputs) == {
        "cache.first.own.keys": "(batch, 2, past, 4)",
        "cache.first.cross.keys": "(batch, 2, past_2, 4)",
        "cache.idle.keys": "(batch, 2, past, 4)",
    }
    assert keys_of(graph.outputs) == {
        "present.cache.first.own.keys": "(batch, 2, new + past, 4)",
        "present.cache.first.cross.keys": "(batch, 2, past_2, 4)",
        "present.cache.idle.keys": "(batch, 2, past, 4)",
    }
    assert [name for name in graph.outputs if not name.startswith("present.")] == ["out"]


@pytest.mark.parametrize(
    ("dynamic", "shape"),
    [
        (None, "(batch, 2, past, 4)"),
        ({}, "(1, 2, past, 4)"),
        ({"x": {0: "rows"}}, "(rows, 2, past, 4)"),
        ({"cache": {2: "seen"}}, "(1, 2, seen, 4)"),
    ],
)
def test_a_cache_takes_its_labels_from_the_other_inputs_or_from_dynamic(dynamic, shape):
    assert keys_of(captured(attend, new_cache(), dynamic).inputs) == {"cache.keys": shape}


@pytest.mark.parametrize("new", [1, 3])
def test_a_cache_finds_a_batch_that_is_not_the_first_axis(new):
    dynamic = {"x": {0: "new", 1: "batch"}}
    graph = captured(lambda x, c: attend(x.swapaxes(0, 1), c), new_cache(), dynamic, (new, 1, 8))
    assert keys_of(graph.inputs) == {"cache.keys": "(batch, 2, past, 4)"}


def test_a_capacity_that_the_model_reads_is_a_limit():
    def limited(x, cache):
        return cache.capacity * attend(x, cache)

    for function, rejected in ((attend, []), (limited, [4, 5])):
        checks = captured(function, new_cache()).checks
        sizes = [{"batch": 1, "past": 3, "new": new} for new in range(1, 6)]
        assert [n["new"] for n in sizes if any(one.rejects(n) for one in checks)] == rejected


def rewinds(x, cache):
    cache.position = cache.position * 0
    return attend(x, cache)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (rewinds, r"test_caches\.py:\d+: Assigning to a cache's `position`"),
        (lambda x, c: attend(x, c.clone()), r"test_caches\.py:\d+: A cache's `clone`"),
        (lambda x, c: attend(x, c) * int(c.position), "needs a tensor's values"),
        (lambda x, c: attend(x, new_cache()), "Take it as an argument"),
        (lambda x, c: c, "it returns <the cache cache>"),
        (lambda x, c: {"present": {"cache": {"keys": x}}}, "returns 'present.cache.keys'"),
    ],
)
def test_what_an_exported_cache_cannot_do_is_refused(function, words):
    with pytest.raises(bg.ExportError, match=words):
        captured(function, new_cache(), {})


def test_a_cache_must_be_plain_and_given_once():
    @bg.module
    class Ring(nn.AttentionCache):
        def __init__(self):
            nn.AttentionCache.__init__(self, 1, 2, CAPACITY, 4)

    with pytest.raises(ArgumentError, match="cache is a Ring"):
        captured(attend, Ring())
    with pytest.raises(ArgumentError, match="one AttentionCache twice"):
        captured(lambda x, cache: attend(x, cache[0]), [new_cache()] * 2)
