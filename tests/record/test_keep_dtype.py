"""Loading floats in the dtype that the file has."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import burngen as bg
from burngen import Tensor, nn
from tests.record.models import FORMATS, assert_same, assert_same_arrays, bag, ids, mlp, tied
from tests.support import peak_bytes


def in_dtype(model, dtype):
    return model.map(lambda x: x.astype(dtype))


@pytest.mark.parametrize("format", [*FORMATS, "safetensors.index.json"])
def test_every_format_gives_its_floats_as_they_are(backend, format, tmp_path):
    saved, built = in_dtype(mlp(), "bfloat16"), mlp().freeze("body")
    loaded = built.load_file(saved.save_file(tmp_path / f"m.{format}"), keep_dtype=True)
    assert_same(loaded, saved)
    assert ids(loaded) == ids(saved) and loaded.devices() == built.devices()
    assert [x.is_require_grad for _, x in loaded.named_params()] == [False] * 2 + [True] * 4
    assert {x.dtype.name for _, x in built.named_params()} == {"float32"}


def test_only_floats_that_are_loaded_change_their_dtype(backend, tmp_path):
    path = tmp_path / "m.safetensors"
    stored = {"a": np.full(2, 1e30, "float32"), "b": np.ones(2, "int64"), "c": np.ones(2, "f4")}
    save_file({f"params.{name}": array for name, array in stored.items()}, path)
    model = bag(a=np.zeros(2, "float16"), b=np.zeros(2, "int32"), c=np.zeros(2, "float16"))
    loaded = model.load_file(path, only="params.[ab]", keep_dtype=True)
    expected = {"a": stored["a"], "b": np.ones(2, "int32"), "c": np.zeros(2, "float16")}
    assert_same_arrays({key: x.numpy() for key, x in loaded.params.items()}, expected)


def test_ties_running_states_and_quantized_weights(backend, tmp_path):
    path = tmp_path / "m.bpk"
    pair = tied().load_file(in_dtype(tied(), "float16").save_file(path), keep_dtype=True)
    (first, one), *others = pair.named_params()
    assert one.dtype == "float16" and not others, first

    saved = nn.BatchNorm(2, dtype="float16")
    assert_same(nn.BatchNorm(2).load_file(saved.save_file(path), keep_dtype=True), saved)

    layer = nn.Linear(4, 2, dtype="bfloat16")
    small = nn.Linear(4, 2).quantize_weights().load_file(layer.save_file(path), keep_dtype=True)
    assert "int8[4, 2]" in str(small)
    assert small(Tensor.ones((1, 4), "bfloat16")).dtype == "bfloat16"


def test_a_dtype_that_the_backend_lacks_is_an_error(jax, tmp_path):
    save_file({"params.a": np.ones(2, "float64")}, path := tmp_path / "m.safetensors")
    with pytest.raises(bg.LoadingError, match=r"params\.a: .*float64"):
        _ = bag(a=np.zeros(2, "float32")).load_file(path, keep_dtype=True)


@pytest.mark.parametrize("layout", ["burn", "pytorch"])
def test_a_load_takes_little_more_than_the_file_even_with_a_tie(layout, tmp_path):
    def build():
        first, second = nn.Linear(4000, 4000, bias=False), nn.Linear(4000, 4000, bias=False)
        second.weight = first.weight
        return nn.Sequential(first, second)

    weight = np.arange(4000**2, dtype="uint16").reshape(4000, 4000).view(ml_dtypes.bfloat16)
    path, other = tmp_path / "model.safetensors", weight.copy()
    save_file({"layers.0.weight": weight, "layers.1.weight": other}, path)
    load = lambda: build().load_file(tmp_path, layout=layout, keep_dtype=True)  # noqa: E731
    assert peak_bytes(load) < 1.1 * weight.nbytes

    other[-1, -1] = 0
    save_file({"layers.0.weight": weight, "layers.1.weight": other}, path)
    with pytest.raises(bg.LoadingError, match="their values in the file differ"):
        load()
